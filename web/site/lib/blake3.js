// BLAKE3, by which the server knows files. Browsers do not have it.

const IV = Int32Array.of(
  0x6a09e667,
  0xbb67ae85,
  0x3c6ef372,
  0xa54ff53a,
  0x510e527f,
  0x9b05688c,
  0x1f83d9ab,
  0x5be0cd19,
);
const PERMUTATION = [2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8];
const [CHUNK_START, CHUNK_END, PARENT, ROOT] = [1, 2, 4, 8];
const [BLOCK_BYTES, CHUNK_BYTES] = [64, 1024];
/** Whole chunks, and few enough that the page stays responsive. */
const PIECE_BYTES = 2 << 20;

/** Which word of the block each step of the seven rounds takes. */
const ORDER = new Uint8Array(7 * 16);
for (let step = 0; step < ORDER.length; step++) {
  ORDER[step] = step < 16 ? step : ORDER[(step & ~15) - 16 + PERMUTATION[step & 15]];
}
const state = new Int32Array(16);

/** @type {(a: number, b: number, c: number, d: number, x: number, y: number) => void} */
const mix = (a, b, c, d, x, y) => {
  let p = (state[a] + state[b] + x) | 0;
  let s = state[d] ^ p;
  s = (s >>> 16) | (s << 16);
  let r = (state[c] + s) | 0;
  let q = state[b] ^ r;
  q = (q >>> 12) | (q << 20);
  p = (p + q + y) | 0;
  s ^= p;
  s = (s >>> 8) | (s << 24);
  r = (r + s) | 0;
  q ^= r;
  state[a] = p;
  state[b] = (q >>> 7) | (q << 25);
  state[c] = r;
  state[d] = s;
};

/**
 * Takes the block that starts at `at` of `words` into `chain`.
 * @type {(chain: Int32Array, words: Int32Array, at: number, counter: number, length: number, flags: number) => void}
 */
const compress = (chain, words, at, counter, length, flags) => {
  for (let i = 0; i < 8; i++) {
    state[i] = chain[i];
    state[i + 8] = IV[i];
  }
  state[12] = counter;
  state[13] = counter / 2 ** 32;
  state[14] = length;
  state[15] = flags;
  for (let step = 0; step < ORDER.length; step += 16) {
    for (let i = 0; i < 4; i++) {
      mix(i, 4 + i, 8 + i, 12 + i, words[at + ORDER[step + 2 * i]], words[at + ORDER[step + 2 * i + 1]]);
    }
    for (let i = 0; i < 4; i++) {
      const next = step + 8 + 2 * i;
      mix(
        i,
        4 + ((i + 1) & 3),
        8 + ((i + 2) & 3),
        12 + ((i + 3) & 3),
        words[at + ORDER[next]],
        words[at + ORDER[next + 1]],
      );
    }
  }
  for (let i = 0; i < 8; i++) chain[i] = state[i] ^ state[i + 8];
};

/**
 * A file's hash, in hexadecimal.
 * @param {Blob} file
 * @param {(bytes: number) => void} onProgress
 */
export async function hash(file, onProgress) {
  const [piece, chain] = [new Uint8Array(PIECE_BYTES), new Int32Array(8)];
  const words = new Int32Array(piece.buffer);
  // The roots of the finished subtrees, largest first, and room for one more beside the last.
  const roots = new Int32Array(8 * 64);
  let depth = 0;
  const chunks = Math.max(1, Math.ceil(file.size / CHUNK_BYTES));
  for (let chunk = 0; chunk < chunks; chunk++) {
    const [start, isLast] = [chunk * CHUNK_BYTES, chunk === chunks - 1];
    if (start % PIECE_BYTES === 0) {
      onProgress(start);
      piece.fill(0).set(new Uint8Array(await file.slice(start, start + PIECE_BYTES).arrayBuffer()));
    }
    const length = Math.min(CHUNK_BYTES, file.size - start);
    chain.set(IV);
    for (let at = 0; at === 0 || at < length; at += BLOCK_BYTES) {
      const end = at + BLOCK_BYTES >= length ? CHUNK_END | (chunks === 1 ? ROOT : 0) : 0;
      compress(
        chain,
        words,
        ((start % PIECE_BYTES) + at) / 4,
        chunk,
        Math.min(BLOCK_BYTES, length - at),
        (at ? 0 : CHUNK_START) | end,
      );
    }
    for (let done = chunk + 1; isLast ? depth > 0 : done % 2 === 0; done /= 2) {
      roots.set(chain, 8 * depth--);
      chain.set(IV);
      compress(chain, roots, 8 * depth, 0, BLOCK_BYTES, PARENT | (isLast && depth === 0 ? ROOT : 0));
    }
    roots.set(chain, 8 * depth++);
  }
  return Array.from(new Uint8Array(chain.buffer), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
