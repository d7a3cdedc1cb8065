// The state of Locust's own page. It asks its server only while it believes that a test runs.

const GOING = ["spawning", "running"];
const PATIENCE = 5; // answers of ours in which Locust's page may notice the end for itself

let store = null;
let overdue = 0;

// Locust's page keeps its state in a Redux store, which only React's tree holds.
export function locustStore() {
  const root = document.getElementById("root");
  let node = root[Object.keys(root).find((key) => key.startsWith("__reactContainer"))]?.stateNode.current;
  for (; node && !store; node = node.child) store = node.memoizedProps?.store;
  return store;
}

// Tells an idle page of a test that began elsewhere.
export function follow({ state, host }) {
  const shown = locustStore()?.getState().swarm;
  if (!shown) return;
  overdue = GOING.includes(shown.state) && !GOING.includes(state) ? overdue + 1 : 0;
  if (GOING.includes(shown.state) ? overdue >= PATIENCE : shown.state !== state) {
    store.dispatch({ type: "swarm/setSwarm", payload: { state, host: host ?? shown.host } });
  }
}

// Locust closes its Edit form whatever the server answers. This passes a refusal on.
export function onEditRefused(listener) {
  const locusts = window.fetch;
  window.fetch = async (request, ...rest) => {
    const isSwarm = request.url?.endsWith("/swarm");
    const isEdit = isSwarm && !document.querySelector('form [name="host"]');
    const response = await locusts(request, ...rest);
    if (isSwarm && response.ok) {
      const { success, message } = await response.clone().json();
      listener(isEdit && !success ? message : "");
    }
    return response;
  };
}
