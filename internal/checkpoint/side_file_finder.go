package checkpoint

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/source"
)

// maxScannedBytes bounds the size of a file that is searched for the names of others.
const maxScannedBytes = 4 << 20

// packageMarker identifies a Python package.
const packageMarker = "__init__.py"

var (
	// componentMarkers identify a directory that a library loads.
	componentMarkers = []string{
		filenames.Config, filenames.AdapterConfig, "tokenizer_config.json", "preprocessor_config.json", "scheduler_config.json",
	}
	// trainerMarkers identify a trainer's checkpoint, whatever its name.
	trainerMarkers = []string{"trainer_state.json", "optimizer.pt", "optimizer.bin"}
)

// sideFileFinder selects the files that loaders and publishers need: those with a
// conventional name, and those that a selected file names. Only a file that loading
// the model reaches can select data, because a script names its training data too.
// It lists a directory only after selecting it.
type sideFileFinder struct {
	*sideFileSet
	names map[string]bool
	// reachedNames are the entry points, and the files that other reached files name.
	reachedNames       map[string]bool
	visitedDirectories map[string]bool
	// pendingNames are selected, but not yet searched for references.
	pendingNames []string
	entryCount   int
	errs         []error
}

func findSideFiles(set *sideFileSet) (map[string]bool, []error) {
	f := &sideFileFinder{sideFileSet: set, names: map[string]bool{}, reachedNames: map[string]bool{}, visitedDirectories: map[string]bool{}}
	for _, config := range set.checkpoint.Configs {
		f.reachedNames[config.Name] = true
		f.addReferences(config.Name, extractConfigReferences(config.Name, config.Text))
	}
	f.addDirectory(".")
	for len(f.pendingNames) > 0 {
		batch := f.pendingNames
		f.pendingNames = nil
		found := make([]references, len(batch))
		forEachConcurrently(len(batch), func(i int) { found[i] = chooseExtractor(batch[i])(batch[i], f.readText(batch[i])) })
		for i, name := range batch {
			f.addReferences(name, found[i])
		}
	}
	return f.names, f.errs
}

// readText returns nil for a file that is too large or unreadable. A selected
// file that is unreadable is reported when it is loaded or read.
func (f *sideFileFinder) readText(name string) []byte {
	file, err := f.loadFile(name)
	if err != nil || file.Size > maxScannedBytes {
		return nil
	}
	text, _ := file.readAll()
	return text
}

func (f *sideFileFinder) addDirectory(directory string) {
	if f.visitedDirectories[directory] || f.entryCount > source.MaxEntries {
		return
	}
	f.visitedDirectories[directory] = true
	entries, err := fs.ReadDir(f.tree, directory)
	if f.entryCount += len(entries); f.entryCount > source.MaxEntries {
		err = errTooManyFiles
	}
	if err != nil {
		f.errs = append(f.errs, filenames.AddToError(directory, err))
		return
	}
	for _, entry := range entries {
		baseName := entry.Name()
		switch name := path.Join(directory, baseName); {
		case entry.IsDir():
			if f.isComponent(name, false) {
				f.addDirectory(name)
			}
		case filenames.IsPrivateFile(baseName), isRunArtifactFile(baseName):
		case filenames.IsEntryPoint(baseName), baseName == "generate.py" && directory == "custom_generate":
			f.addFile(name, true)
		case filenames.IsConfig(baseName) && credentialPattern().Match(f.readText(name)):
		case filenames.IsModelFile(baseName),
			// At the top level, code that no config or other code names is a script.
			directory != "." && filenames.IsCode(baseName),
			baseName == "config.yaml" && !isFile(f.tree, path.Join(directory, filenames.Config)),
			slices.ContainsFunc(strings.Split(directory, "/"), filenames.IsResourceDirectory):
			f.addFile(name, false)
		}
	}
}

// isComponent reports whether a directory is part of the model, without listing it.
func (f *sideFileFinder) isComponent(directory string, isReferenced bool) bool {
	baseName, isNested := path.Base(directory), strings.Contains(directory, "/")
	contains := func(name string) bool { return isFile(f.tree, directory+"/"+name) }
	switch {
	case filenames.IsPrivateDirectory(baseName), !isNested && filenames.IsOtherFormatDirectory(baseName):
		return false
	case slices.ContainsFunc(trainerMarkers, contains), contains(filenames.Provenance):
		return false
	case filenames.IsModelDirectory(baseName), isNested && contains(packageMarker):
		// A top-level package, such as src/, is selected only if the model's code imports it.
		return true
	case isRunArtifactDirectory(baseName):
		return false
	case isNested && filenames.IsModelDirectory(strings.Split(directory, "/")[0]):
		return true
	case !isReferenced && !isNested && !filenames.IsModelPart(baseName):
		return false
	case contains(filenames.Config):
		// Another copy of the same model is no component.
		modelType := gjson.GetBytes(f.readText(directory+"/"+filenames.Config), "model_type").Str
		return modelType == "" || modelType != f.checkpoint.GetSetting("model_type").Str
	}
	return slices.ContainsFunc(componentMarkers, contains)
}

func (f *sideFileFinder) addFile(name string, isReached bool) {
	if f.names[name] && (f.reachedNames[name] || !isReached) || f.rejectedNames[name] || f.isCoreFile(name) || f.isWeightCopy(name) {
		return
	}
	f.names[name], f.reachedNames[name] = true, isReached
	if chooseExtractor(name) != nil {
		f.pendingNames = append(f.pendingNames, name)
	}
}

// isWeightCopy reports whether a loader finds the same weights in another file of the view.
func (f *sideFileFinder) isWeightCopy(name string) bool {
	directory, baseName := path.Split(name)
	isPresent := func(baseName string) bool { return isFile(f.tree, directory+baseName) }
	isSafetensors := filenames.IsSafetensors(baseName) || filenames.IsIndex(baseName)
	switch extension := path.Ext(baseName); {
	case slices.Contains([]string{".bin", ".pt", ".pth"}, extension) && f.isCoreFile(strings.TrimSuffix(name, extension)+filenames.ShardSuffix):
		return true
	case !filenames.IsMainWeights(baseName):
		return false
	case directory == "":
		// The header of a top-level safetensors file has decided whether it is a copy.
		return !isSafetensors
	case isSafetensors && getVariant(baseName) == "":
		return false
	}
	return slices.ContainsFunc(singleShardNames, func(shardName string) bool { return isPresent(shardName) || isPresent(shardName+".index.json") })
}

// addReferences selects what the file referrer names, relative to its own directory or to the root.
func (f *sideFileFinder) addReferences(referrer string, found references) {
	bases, isReached := slices.Compact([]string{path.Dir(referrer), "."}), f.reachedNames[referrer]
	if !isReached {
		found = references{modules: found.modules}
	}
	for _, name := range found.components {
		if name = path.Join(bases[0], name); f.isPublicDirectory(name) && name != "." {
			f.addDirectory(name)
		} else if isFile(f.tree, name) && !isPrivateReference(name) {
			// A broken or escaping symlink is listed as a file, and loading it reports the reason.
			f.addFile(name, true)
		}
	}
	for _, name := range format.SortUnique(slices.Clone(found.directories)) {
		if name = path.Join(bases[0], name); f.isPublicDirectory(name) && !slices.Contains(bases, name) {
			if bases = append(bases, name); f.isComponent(name, true) {
				f.addDirectory(name)
			}
		}
	}
	names := format.SortUnique(slices.Concat(found.modules, found.files))
	for _, base := range bases {
		for _, name := range names {
			if name = path.Join(base, name); isFile(f.tree, name) && !isPrivateReference(name) {
				f.addFile(name, isReached)
				f.addEnclosingPackage(name)
			}
		}
	}
}

// addEnclosingPackage selects the top-level package of a module, whose other modules may be imported dynamically.
func (f *sideFileFinder) addEnclosingPackage(name string) {
	directory, _, isNested := strings.Cut(name, "/")
	if isNested && path.Ext(name) == ".py" && isFile(f.tree, directory+"/"+packageMarker) {
		f.addDirectory(directory)
	}
}

// isPrivateReference accepts code such as sampler.py, which a model can import, and
// what a card can link to, such as training_loss.png.
func isPrivateReference(name string) bool {
	baseName := path.Base(name)
	return isPrivatePath(path.Dir(name)) || filenames.IsSecretFile(baseName) ||
		filenames.IsPrivateFile(baseName) && !filenames.IsCode(baseName) && !filenames.IsDocument(baseName)
}

func isPrivatePath(directory string) bool {
	components := strings.Split(directory, "/")
	return directory != "." && (slices.ContainsFunc(components, filenames.IsPrivateDirectory) || filenames.IsOtherFormatDirectory(components[0]))
}

func (f *sideFileFinder) isPublicDirectory(name string) bool {
	if isPrivatePath(name) {
		return false
	}
	info, err := fs.Stat(f.tree, name)
	return err == nil && info.IsDir()
}
