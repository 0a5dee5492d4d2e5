package checkpoint

import (
	"bytes"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
	"qfs/internal/lazyregexp"
)

// references are the paths that a file may name. Most of them do not exist.
type references struct {
	// modules are Python code, and files are anything else.
	modules, files []string
	// directories may contain files, as in os.path.join(root, "assets", "filters.npz").
	directories []string
	// components are directories that a library loads.
	components []string
}

var (
	classReferencePattern = lazyregexp.New(`^(?:[\w./-]+--)?([\w./-]+)\.\w+$`)
	// trainingKeyPattern matches the keys under which trainers record their inputs and outputs.
	trainingKeyPattern = lazyregexp.New(`(?i)(^|[^a-z])(train[a-z]*|eval[a-z]*|valid[a-z]*|test|data(sets?)?|log(s|ging)?|output|resume|name_or_path)([^a-z]|$)`)

	pythonImportPattern     = lazyregexp.New(`(?m)(?:^|[:;\x{feff}])[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[\w., \t]+)`)
	lineContinuationPattern = lazyregexp.New(`\\\r?\n`)
	pythonNamePattern       = lazyregexp.New(`[\w.]+`)
	// pathLiteralPattern matches the end of a string literal, after any f-string field.
	pathLiteralPattern = lazyregexp.New(`["'}]([\pL\pN_./+@-]{1,255})["']`)

	cardLinkPattern = lazyregexp.New(`(?im)\]\(\s*(?:<([^>]+)>|([^)\s]+))|\b(?:src|srcset|href)\s*=\s*(?:"([^"]+)"|'([^']+)'|([^\s>]+))` +
		`|^\s*\[[^\]]+\]:\s*(\S+)|^[\s-]*(?:thumbnail|url|license_link):\s*["']?([^\s"']+)`)
	// hubFileURLPattern matches the part of a Hub URL that precedes a path in the repository.
	hubFileURLPattern = lazyregexp.New(`^https://(huggingface\.co|hf\.co)/[^/]+/[^/]+/(resolve|blob|raw)/[^/]+/`)
)

// chooseExtractor returns the function that finds the references in a file, or nil.
func chooseExtractor(name string) func(name string, text []byte) references {
	switch baseName := path.Base(name); {
	case strings.HasSuffix(baseName, ".py"):
		return extractPythonReferences
	case strings.EqualFold(path.Ext(baseName), ".md"):
		return extractCardReferences
	case filenames.IsConfig(baseName):
		return extractConfigReferences
	}
	return nil
}

func extractConfigReferences(name string, text []byte) (found references) {
	// modules.json is an array, and ParseLenient accepts only an object.
	text, err := jsonedit.ParseLenient(slices.Concat([]byte(`{"root":`), bytes.TrimPrefix(text, []byte("\ufeff")), []byte("}")))
	if err != nil {
		return found
	}
	root := gjson.GetBytes(text, "root")
	for key, value := range root.ForEach {
		switch path.Base(name) {
		case filenames.SentenceModules:
			found.components = append(found.components, value.Get("path").Str)
		case filenames.PipelineIndex:
			if value.IsArray() {
				found.components = append(found.components, key.Str)
				found.modules = append(found.modules, value.Get("0").Str+".py")
			}
		case "router_config.json":
			if key.Str == "types" {
				for directory := range value.ForEach {
					found.components = append(found.components, directory.Str)
				}
			}
		}
	}
	found.addConfigValues(root)
	return found
}

// addConfigValues adds each string as a path, and as a class such as "modeling.Model".
func (r *references) addConfigValues(value gjson.Result) {
	if value.Type == gjson.String && len(value.Str) <= 255 {
		r.addPath(value.Str)
		if match := classReferencePattern().FindStringSubmatch(value.Str); match != nil {
			r.modules = append(r.modules, strings.ReplaceAll(match[1], ".", "/")+".py")
		}
	}
	if value.Type != gjson.JSON {
		return
	}
	for key, member := range value.ForEach {
		// Skip lists and labels are long and name no file.
		if !trainingKeyPattern().MatchString(key.Str) && key.Str != "quantization_config" && key.Str != "id2label" {
			r.addConfigValues(member)
		}
	}
}

func (r *references) addPath(name string) {
	if path.Ext(name) != "" {
		r.files = append(r.files, name)
	} else {
		r.directories = append(r.directories, name)
	}
}

func extractPythonReferences(_ string, text []byte) (found references) {
	addModule := func(module string) {
		name := strings.TrimLeft(module, ".")
		name = strings.Repeat("../", max(len(module)-len(name)-1, 0)) + strings.ReplaceAll(name, ".", "/")
		found.modules = append(found.modules, name+".py", path.Join(name, "__init__.py"))
	}
	for _, match := range pythonImportPattern().FindAllSubmatch(lineContinuationPattern().ReplaceAll(text, []byte(" ")), -1) {
		parent := string(match[1])
		if parent != "" {
			addModule(parent)
			if !strings.HasSuffix(parent, ".") {
				parent += "."
			}
		}
		for _, name := range pythonNamePattern().FindAll(match[2], -1) {
			addModule(parent + string(name))
		}
	}
	for _, match := range pathLiteralPattern().FindAllSubmatch(text, -1) {
		found.addPath(string(match[1]))
	}
	return found
}

// extractCardReferences returns the images and documents that a model card links to.
func extractCardReferences(_ string, text []byte) (found references) {
	for _, match := range cardLinkPattern().FindAllStringSubmatch(string(text), -1) {
		link, err := url.Parse(hubFileURLPattern().ReplaceAllString(strings.Join(match[1:], ""), ""))
		if err != nil || link.Host != "" {
			continue
		}
		if filenames.IsDocument(link.Path) {
			found.files = append(found.files, link.Path)
		}
	}
	return found
}
