// Computes BLAKE3 hashes, which the server uses to identify files. Browsers have no built-in BLAKE3.

/** How much is read at a time: little enough that the page stays responsive. */
const PIECE_BYTES = 2 << 20;
const LIBRARY = new URL("../vendor/blake3.js", import.meta.url).href;

/**
 * A file's hash, in hexadecimal.
 * @param {Blob} file
 * @param {(bytes: number) => void} onProgress
 */
export async function hash(file, onProgress) {
  // The library is not an ES module: loading it sets the global `hashwasm`.
  await import(LIBRARY);
  const hasher = await hashwasm.createBLAKE3();
  for (let start = 0; start < file.size; start += PIECE_BYTES) {
    hasher.update(new Uint8Array(await file.slice(start, start + PIECE_BYTES).arrayBuffer()));
    onProgress(start);
  }
  return hasher.digest("hex");
}
