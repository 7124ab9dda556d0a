// Works on JSON as text, because parsing would round 64-bit integers and refuse NaN.

export const tokens = (text) => text.match(/"(?:[^"\\]|\\.)*"|[{}[\]:,]|[^\s{}[\]:,]+/g) ?? [];

/** Indents objects, and keeps an array of plain values on one line. */
export function indent(text) {
  const parts = tokens(text);
  const broken = []; // For each open bracket: whether its items have lines of their own.
  const newline = () => "\n" + "  ".repeat(broken.filter(Boolean).length);
  return parts.map((part, i) => {
    if (part === "{" || part === "[") {
      broken.push(part === "{" ? parts[i + 1] !== "}" : parts[i + 1] === "{");
      return broken.at(-1) ? part + newline() : part;
    }
    if (part === "}" || part === "]") return broken.pop() ? newline() + part : part;
    if (part === ",") return broken.at(-1) ? part + newline() : ", ";
    return part === ":" ? ": " : part;
  }).join("");
}
