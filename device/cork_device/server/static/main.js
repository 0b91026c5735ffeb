// Entry point. Long-polls the rig's state: each request is answered as soon as the state changes.

import { hasOpenDialog, renderApp } from "/shared/dialog.js";
import { requireHttpError, sleep } from "/shared/http.js";
import { showToast } from "/shared/toast.js";
import { promptPin } from "./keyboard.js";
import { watchReferenceCheck } from "./references.js";
import * as rig from "./rig.js";
import { Screen } from "./screen.js";

const HTTP_UNAUTHORIZED = 401;
const RETRY_DELAY_MS = 1000;
// A rig with too many waiting clients responds at once, with an unchanged state.
const UNCHANGED_DELAY_MS = 250;

async function pollState() {
  await rig.loadSetup();
  // A rig that responds again after a shutdown has been switched back on.
  rig.isShuttingDown.value = false;
  for (let query = /** @type {{ after?: number }} */ ({}); ;) {
    const state = await rig.request("state", { query });
    await rig.updateState(state);
    if (state.revision === query.after) await sleep(UNCHANGED_DELAY_MS);
    query = { after: state.revision };
  }
}

/** @param {unknown} error */
async function recoverConnection(error) {
  if (requireHttpError(error).status === HTTP_UNAUTHORIZED) {
    rig.connection.value = "connecting";
    return promptPin((pin) => rig.sendCommand("unlock", { pin }));
  }
  if (rig.connection.value === "online" && hasOpenDialog()) showToast(rig.getOfflineMessage(), "error");
  rig.connection.value = "offline";
  return sleep(RETRY_DELAY_MS);
}

renderApp(Screen);
watchReferenceCheck();
rig.pollLiveView();
for (;;) await pollState().catch(recoverConnection);
