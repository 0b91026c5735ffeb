// The JSON client for the server that served the page.

import { preferredLanguage } from "./i18n.js";
import { showToast } from "./toast.js";

const GET_TIMEOUT_MS = 8000;

/** @typedef {Record<string, any>} Json */

/** A failed request. `message` is translated; `status` is 0 if the server did not respond. */
export class HttpError extends Error {
  /** @param {string} message @param {Json} body the response's body */
  constructor(message, status = 0, body = {}) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/** Returns `error` if it is an HttpError. Anything else is a bug, and is thrown again. @param {unknown} error */
export function requireHttpError(error) {
  if (error instanceof HttpError) return error;
  throw error;
}

/** @param {number} durationMs */
export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

/** @param {Json | Blob} body */
function createPostOptions(body) {
  const [type, content] = body instanceof Blob ? ["octet-stream", body] : ["json", JSON.stringify(body)];
  return { method: "POST", headers: { "Content-Type": `application/${type}` }, body: content };
}

/** @param {() => string} getOfflineMessage the error message for a server that does not respond */
export function createClient(getOfflineMessage) {
  /**
   * GETs `api/path`, or POSTs `body` to it. Resolves to the response's JSON; rejects with an HttpError.
   * @param {string} path @param {{ query?: Json, body?: Json | Blob, timeoutMs?: number }} options @returns {Promise<any>}
   */
  async function request(path, { query, body, timeoutMs = body ? 0 : GET_TIMEOUT_MS } = {}) {
    const url = `api/${path}?${new URLSearchParams({ language: preferredLanguage, ...query })}`;
    let response, json;
    try {
      const signal = timeoutMs ? AbortSignal.timeout(timeoutMs) : null;
      response = await fetch(url, { ...(body && createPostOptions(body)), signal });
      json = await response.json();
    } catch {
      throw new HttpError(getOfflineMessage());
    }
    if (!response.ok) throw new HttpError(json.error, response.status, json);
    return json;
  }

  /**
   * POSTs `body`, and shows an error or a string `result` as a toast. Resolves to the response's JSON, or null on error.
   * @param {string} path @param {Json} body @returns {Promise<Json | null>}
   */
  async function postWithToast(path, body = {}) {
    try {
      const json = await request(path, { body });
      if (typeof json.result === "string") showToast(json.result, "success");
      return json;
    } catch (error) {
      showToast(requireHttpError(error).message, "error");
      return null;
    }
  }

  return { request, postWithToast };
}
