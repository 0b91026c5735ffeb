// Holds the one photo that the laptop has not answered yet, in IndexedDB, so that it outlasts a reload.

/** @typedef {{ revision: number, side: string, name: string, content: ArrayBuffer }} PendingPhoto */

const [STORE_NAME, KEY] = ["outbox", "photo"];

/** @template T @param {IDBRequest<T>} request @returns {Promise<T>} */
const toPromise = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Resolves to undefined if the browser denies storage; the photo is then held in memory only. @param {(store: IDBObjectStore) => IDBRequest} operate */
async function accessStore(operate) {
  try {
    const opening = indexedDB.open("corkgrade");
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE_NAME);
    const database = await toPromise(opening);
    const request = operate(database.transaction(STORE_NAME, "readwrite").objectStore(STORE_NAME));
    return await toPromise(request).finally(() => database.close());
  } catch {
    return undefined;
  }
}

/** @returns {Promise<PendingPhoto | undefined>} */
export const loadPendingPhoto = () => accessStore((store) => store.get(KEY));
/** The content is an ArrayBuffer because Safari's private mode cannot store a Blob. @param {PendingPhoto} photo */
export const savePendingPhoto = (photo) => accessStore((store) => store.put(photo, KEY));
export const deletePendingPhoto = () => accessStore((store) => store.delete(KEY));
