package source

import (
	"regexp"

	"qfs/internal/filenames"
)

var (
	repoIDPattern = regexp.MustCompile(`^\w[\w.-]*/\w[\w.-]*(@.+)?$`)
	// hubURLPattern captures the repository, a revision and a pull request number.
	// One slash may follow the scheme, because cleaning a path removes the other.
	hubURLPattern = regexp.MustCompile(`(?i)(?:^|https?://?)(?:www\.)?(?:hf|huggingface)\.co/(?:models/)?([\w.-]+(?:/[\w.-]+)??)` +
		`(?:(?:@|/(?:tree|blob|resolve|raw|commit)/)(refs/pr/\d+|[^/?#]+)[^?#]*|/discussions(?:/(\d+))?)?/?(?:[?#].*)?$`)
)

// suggestHubSpec returns the hf:// spelling of a repository name or Hub URL, or "" if path is neither.
func suggestHubSpec(path string) string {
	match := hubURLPattern.FindStringSubmatch(path)
	switch {
	case match == nil && repoIDPattern.MatchString(path) && !filenames.IsSafetensors(path):
		return "hf://" + path
	case match == nil:
		return ""
	case match[3] != "":
		return "hf://" + match[1] + "@refs/pr/" + match[3]
	case match[2] != "":
		return "hf://" + match[1] + "@" + match[2]
	}
	return "hf://" + match[1]
}
