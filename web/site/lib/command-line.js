// Turns a typed command into its words, and back. Quotes work as in a Unix shell, but no shell runs the command.

const WORD = /(?:'[^']*'|"(?:[^"\\]|\\[\s\S])*"|\\[\s\S]|[^\s'"\\])+|\S/g;
const QUOTED = /'([^']*)'|"((?:[^"\\]|\\[\s\S])*)"|\\([\s\S])/g;
const SHELL_OPERATOR = /^(\|\|?|&&?|;|<.*|\d?>.*)$/;

/** @param {string} line */
export function splitCommand(line) {
  return (line.match(WORD) ?? []).map((word) => {
    if (/^['"\\]$/.test(word)) throw new Error(`a ${word} is not closed`);
    if (SHELL_OPERATOR.test(word))
      throw new Error(
        `no shell reads the command, so ${word} would be an argument; quote it, or use a script`,
      );
    return word.replace(
      QUOTED,
      (_, single, double, escaped) => single ?? escaped ?? double.replace(/\\(["\\])/g, "$1"),
    );
  });
}

/** @param {string[]} words */
export function joinCommand(words) {
  /** @param {string} word */
  const quoted = (word) => (/^[^\s'"\\|&;<>]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words.map(quoted).join(" ");
}
