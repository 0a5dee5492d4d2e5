package jsonedit

import "github.com/tidwall/pretty"

const (
	indentUnit = "  "
	// maxIndentGrowthBytes limits what indentation adds to a document. A long, deeply
	// nested array would otherwise grow a hundredfold, in every view.
	maxIndentGrowthBytes = 1 << 20
)

// Indent returns the content of a file, indented as transformers does. A document
// that this would enlarge by more than 1 MiB keeps its whitespace.
func (d Document) Indent() []byte {
	if d.estimateIndentedSize() > len(d)+maxIndentGrowthBytes {
		return Unmask(d)
	}
	return Unmask(pretty.PrettyOptions([]byte(d), &pretty.Options{Indent: indentUnit}))
}

// estimateIndentedSize is exact, except that it counts line breaks in empty objects and arrays.
func (d Document) estimateIndentedSize() (size int) {
	depth := 0
	for offset := 0; offset < len(d); offset++ {
		switch d[offset] {
		case '"':
			start := offset
			offset = findClosingQuote(d, offset)
			size += offset - start + 1
		case '{', '[':
			depth++
			size += 2 + depth*len(indentUnit)
		case '}', ']':
			depth--
			size += 2 + depth*len(indentUnit)
		case ',':
			size += 2 + depth*len(indentUnit)
		case ':':
			size += 2
		case ' ', '\t', '\r', '\n':
		default:
			size++
		}
	}
	return size + 1
}
