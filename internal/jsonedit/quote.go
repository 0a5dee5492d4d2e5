package jsonedit

// QuoteNonFinite returns strict JSON, in which each unquoted NaN or Infinity of text
// is a string. text must be a value of a document that [ParseLenient] accepts.
func QuoteNonFinite(text []byte) (strict []byte) {
	nonFiniteRanges, _ := scanText(text)
	end := 0
	for _, literal := range nonFiniteRanges {
		strict = AppendString(append(strict, text[end:literal[0]]...), string(text[literal[0]:literal[1]]))
		end = literal[1]
	}
	return append(strict, text[end:]...)
}
