package recipe

import (
	"errors"
	"fmt"
	"strings"
)

// Imatrix is a recipe's importance matrix.
type Imatrix struct {
	// Path is empty if the recipe has no matrix, or only its digest.
	Path string
	// Digest is what the file must hash to. Only the recipe in qfs.json has one.
	Digest string
	// IsShared means that one flag gave the matrix to several views, not all of which need to use it.
	IsShared bool
}

// Imatrix returns the recipe's importance matrix, which is the zero value if it has none.
func (r *Recipe) Imatrix() Imatrix { return r.imatrix }

// parseImatrix resolves the imatrix key of the recipe at recipePath.
func parseImatrix(location, recipePath string) (Imatrix, error) {
	if IsDigest(location) {
		return Imatrix{Digest: location}, nil
	}
	if location == "" {
		return Imatrix{}, errors.New("imatrix is empty; give the path of a file from llama-imatrix")
	}
	path, err := resolveReference(location, recipePath)
	return Imatrix{Path: path}, errors.Join(err, checkLocalImatrix(location))
}

func checkLocalImatrix(location string) error {
	if strings.Contains(location, "://") {
		return fmt.Errorf("importance matrix %s is not a local file; download it and give its path", location)
	}
	return nil
}

func (a Adjustments) applyImatrix(recipes []*Recipe) error {
	if a.Imatrix == "" {
		return nil
	}
	for _, r := range recipes {
		r.imatrix.Path, r.imatrix.IsShared = expandHome(a.Imatrix), len(recipes) > 1 && r.imatrix == Imatrix{}
	}
	return checkLocalImatrix(a.Imatrix)
}
