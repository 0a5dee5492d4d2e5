// The filter of the tensor table. It accepts part of a name, a kind, or a --keep pattern.

// Returns a predicate on tensor names.
function createNameFilter(query) {
  try {
    const matchesPattern = query.startsWith("re:") ? createRegExpFilter(query.slice(3)) : createGlobFilter(query);
    return (name) => name.includes(query) || matchesPattern(name);
  } catch {
    // A pattern is invalid while it is being typed.
    return (name) => name.includes(query);
  }
}

// A --keep pattern matches a module, and has Go's syntax for a code point.
function createRegExpFilter(source) {
  const expression = new RegExp(source.replaceAll("\\x{", "\\u{"), "u");
  return (name) => expression.test(name) || expression.test(name.replace(/\.weight$/, ""));
}

// Finds the parts between the stars in turn, which needs no backtracking.
function createGlobFilter(glob) {
  const parts = glob.split("*").map((part) => new RegExp(part.replace(/[.+$(){}|\\]/g, "\\$&").replaceAll("?", "."), "gi"));
  return (name) => {
    let offset = 0;
    return parts.every((part) => {
      part.lastIndex = offset;
      const isFound = part.test(name);
      offset = part.lastIndex;
      return isFound;
    });
  };
}

