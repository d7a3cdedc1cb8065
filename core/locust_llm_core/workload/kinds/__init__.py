"""The kinds of request. A new kind is a module here, a line below and a name in `Endpoint`."""

from locust_llm_core.workload.kinds.embeddings import Embeddings
from locust_llm_core.workload.kinds.kind import RequestKind
from locust_llm_core.workload.kinds.text import Chat, Completions
from locust_llm_core.workload.request import Endpoint

KINDS: dict[Endpoint, RequestKind] = {
    kind.endpoint: kind for kind in (Chat(), Completions(), Embeddings())
}
