// Entry point.

import { renderApp } from "/shared/dialog.js";
import { pollWorkspace } from "./api.js";

pollWorkspace();
// Imported after api.js has loaded the translations, so that the screens may call `_` at module level.
renderApp((await import("./app.js")).App);
