// Keeps a seller's text from acting on a terminal or a log, and from hiding anything there.

// Fillers and variation selectors count as printable, yet show nothing.
const UNSEEN = /(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** Up to `limit` characters of a text, with U+FFFD for each control, hidden or direction-changing one. */
export function visible(value: unknown, limit: number): string {
  return typeof value === "string" ? value.slice(0, limit).replace(UNSEEN, "\ufffd") : "";
}
