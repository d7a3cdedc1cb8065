"""Plans the run of a test that Locust starts, from its options and its user classes."""

import logging
from collections.abc import Callable, Sequence

from locust.env import Environment

from locust_llm.client.target import Target
from locust_llm.hooks.settings.locust_options import host_is_for_others
from locust_llm.hooks.suite import Suite
from locust_llm.hooks.user import LLMUser, described
from locust_llm.master.options import RunOptions
from locust_llm.master.plan import CurveSpec, plan_curves
from locust_llm.master.recorder import refuse_used_folder
from locust_llm.master.run import RunSpec
from locust_llm.server.options import ServerOptions, without_secrets
from locust_llm_core.errors import InputError
from locust_llm_core.flags import flag
from locust_llm_core.runfolder.keys import Users
from locust_llm_core.runfolder.records import names_its_plan

logger = logging.getLogger("locust_llm")


def plan_test(
    environment: Environment, suite: Suite, targets_of: Callable[[RunOptions], list[Target]]
) -> RunSpec:
    """Return the run's spec. For a sweep, also tell `suite` how many other users to keep."""
    locusts, classes = environment.parsed_options, suite.ours
    assert locusts and environment.runner
    given = RunOptions.given(locusts, "llm_")
    hosts = _hosts_by_class(environment, suite, given)
    if hosts:
        given["host"] = ",".join(dict.fromkeys(hosts.values()))
    is_split = len(set(hosts.values())) > 1
    if is_split:  # they are not replicas of one server, whose metrics could be added up
        given = {"replicas": "1", "metrics_url": "none"} | given
    if not environment.web_ui:  # a listener of the locustfile's may have set the host
        given = without_secrets(given)
    options = RunOptions.parse(given)
    targets = targets_of(options)
    if locusts.headless:
        refuse_used_folder(options.out)

    users = environment.runner.target_user_count
    share = suite.llm_share(users)
    curves = plan_curves(options, list(map(described, classes)), [share or 1])
    sets_load = bool(options.users or options.rate)
    manual = not (sets_load or options.duration or len(curves) > 1 or curves[0].finite)
    if environment.shape_class and not manual:
        raise InputError(
            "The locustfile's load shape and a sweep would both set the users. Remove the "
            f"shape, or {flag('users')}, {flag('rate')}, {flag('duration')} and all but one "
            "profile and length."
        )
    if users and not (share or sets_load or environment.shape_class):
        advice = (
            f"By the classes' weights, none of the {users} users is a {classes[0].__name__}. "
            f"Run more users, give that class a fixed_count, or set {flag('users')}."
        )
        if not manual:
            raise InputError(advice)
        logger.warning(advice)
    if not manual:
        _check_fixed_counts(classes, curves)
    class_hosts = _replicas_by_class(hosts, targets, curves) if is_split else {}
    if suite.others and not manual:
        suite.keep_others(users if sets_load else users - share)
        logger.info(f"Users of the other classes, who run throughout: {suite.others_kept}")

    if is_split:
        del given["host"]
    elif options.host:
        given["host"] = options.host
    return RunSpec(
        options=options,
        targets=targets,
        class_hosts=class_hosts,
        curves=curves,
        command=_command(environment, users) + RunOptions.repeating_flags(given, "llm-"),
        resumable=names_its_plan(given) and not is_split and not suite.others_kept,
        manual=manual,
        shaped=bool(environment.shape_class),
        run_time_s=locusts.run_time,
        stop_timeout_s=environment.stop_timeout or 0.0,
    )


def _hosts_by_class(
    environment: Environment, suite: Suite, given: dict[str, str]
) -> dict[str, str]:
    """Return each class's host, or nothing where --llm-hosts names the servers."""
    classes = suite.ours
    if host_is_for_others(environment) or ("hosts" in given and not environment.host):
        return {}
    if environment.host:
        replaced = [c.__name__ for c in classes if c.host and c.host != environment.host]
        if replaced and suite.others:
            logger.warning(
                f"Locust's host replaces that of every class, {replaced[0]} too. Leave it out, or "
                f"name the LLM's server with {flag('hosts')}."
            )
        return {c.__name__: environment.host.strip() for c in classes}
    first = next((c.host for c in classes if c.host), None)
    return {c.__name__: _plain(c.host or first) for c in classes} if first else {}


def _plain(host: str) -> str:
    """Return one spelling for those that differ only by a slash or /v1."""
    return ServerOptions.parse(without_secrets({"host": host.strip()})).host


def _replicas_by_class(
    hosts: dict[str, str], targets: Sequence[Target], curves: Sequence[CurveSpec]
) -> dict[str, str]:
    replicas = {target.host: target.replica for target in targets}
    is_closed_loop = all(curve.axis == "users" and not curve.finite for curve in curves)
    if not is_closed_loop or not set(hosts.values()) <= replicas.keys():
        raise InputError(
            f"{' and '.join(hosts)} have different hosts, which works only with users in a closed "
            "loop and one host to a class. Run each class alone, by naming it after the flags."
        )
    return {name: replicas[host] for name, host in hosts.items()}


def _check_fixed_counts(classes: Sequence[type[LLMUser]], curves: Sequence[CurveSpec]) -> None:
    if not all(user_class.fixed_count for user_class in classes):
        return
    most = sum(user_class.fixed_count for user_class in classes)
    for curve in curves:
        is_search = curve.axis == "users" and not curve.loads
        if is_search or any(isinstance(load, Users) and load.level > most for load in curve.loads):
            raise InputError(
                f"{flag('users')} goes beyond the fixed_count of {classes[0].__name__}: Locust "
                f"starts no more than {most}. Remove the fixed_count, or name levels within it."
            )


def _command(environment: Environment, users: int) -> list[str]:
    locusts = environment.parsed_options
    assert locusts
    words = ["locust", *locusts.user_classes, "-f", locusts.locustfile, "--headless"]
    for name, tags in (("--tags", locusts.tags), ("--exclude-tags", locusts.exclude_tags)):
        if tags:
            words += [name, *tags]
    words += ["-u", str(users or 1)]
    if locusts.run_time:
        words += ["-t", f"{locusts.run_time}s"]
    return words
