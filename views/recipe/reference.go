package recipe

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// IsDigest reports whether location is the digest that qfs.json records instead of a reference's location.
func IsDigest(location string) bool { return digestPattern.MatchString(location) }

// expandHome replaces a leading "~", which a shell leaves in --like=~/path.
func expandHome(location string) string {
	if home, err := os.UserHomeDir(); err == nil && (location == "~" || strings.HasPrefix(location, "~/")) {
		return home + location[1:]
	}
	return location
}

// resolveReference returns the location that the like key of the recipe at recipePath names.
func resolveReference(location, recipePath string) (string, error) {
	switch location = expandHome(location); {
	case location == "":
		return "", errors.New("like is empty; give the path or hf:// name of a checkpoint")
	case filepath.IsAbs(location) || strings.Contains(location, "://") || IsDigest(location):
		return location, nil
	}
	// filepath.Join would simplify "link/.." without resolving the link.
	directory, _ := filepath.Split(recipePath)
	return directory + location, nil
}

// WithReference returns a copy of the recipe that imitates the checkpoint at location.
func (r *Recipe) WithReference(location string) *Recipe {
	clone := r.Clone()
	clone.reference = location
	return clone
}
