package export

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

// SummarizeDifferences returns a line for each of the first maxLines files and maxLines
// tensors with each problem, followed by one line for each count of the others.
func SummarizeDifferences(differences []Difference, maxLines int) (lines []string) {
	type kind struct{ noun, problem string }
	var omittedKinds []kind
	counts := map[kind]int{}
	for _, difference := range differences {
		k := kind{"more file", difference.Problem}
		if difference.Tensor != "" {
			// The description of another type or shape differs from tensor to tensor.
			k = kind{"more tensor", "different"}
		}
		if counts[k]++; counts[k] <= maxLines {
			lines = append(lines, difference.String())
		} else if counts[k] == maxLines+1 {
			omittedKinds = append(omittedKinds, k)
		}
	}
	for _, k := range omittedKinds {
		lines = append(lines, fmt.Sprintf("%s: %s; --verbose lists all", english.Plural(counts[k]-maxLines, k.noun, ""), k.problem))
	}
	return lines
}
