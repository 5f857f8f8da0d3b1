// Keeps copies of chosen files in the browser's database, so that a reload does not lose them.

const DATABASE = "idlegrid";
const TABLE = "files";
const LIFE_MS = 24 * 3600 * 1000;

/**
 * Runs one transaction. Resolves to the result of the request that `act` returns, or to undefined if the browser
 * has no room or does not allow it.
 * @param {(table: IDBObjectStore) => IDBRequest | undefined} act
 * @returns {Promise<unknown>}
 */
function transact(act) {
  return new Promise((resolve) => {
    const opening = indexedDB.open(DATABASE);
    opening.onupgradeneeded = () => opening.result.createObjectStore(TABLE).createIndex("time", "time");
    opening.onerror = () => resolve(undefined);
    opening.onsuccess = () => {
      const transaction = opening.result.transaction(TABLE, "readwrite");
      const request = act(transaction.objectStore(TABLE));
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = () => resolve(undefined);
      opening.result.close();
    };
  });
}

/**
 * Replaces the files that are kept under a key, and drops any that were kept over a day ago.
 * @param {string} key
 * @param {Map<string, Blob>} files
 */
export function storeFiles(key, files) {
  return transact((table) => {
    const old = table.index("time").getAllKeys(IDBKeyRange.upperBound(Date.now() - LIFE_MS));
    old.onsuccess = () => {
      for (const expired of old.result) table.delete(expired);
      if (files.size) table.put({ files, time: Date.now() }, key);
      else table.delete(key);
    };
    return undefined;
  });
}

/**
 * @param {string} key
 * @returns {Promise<Map<string, Blob>>}
 */
export async function loadFiles(key) {
  const found = /** @type {{files: Map<string, Blob>} | undefined} */ (
    await transact((table) => table.get(key))
  );
  return found?.files ?? new Map();
}

export function forgetFiles() {
  indexedDB.deleteDatabase(DATABASE);
}
