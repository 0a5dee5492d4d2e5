package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"qfs/internal/filenames"
)

// AdapterFiles are the open files of a PEFT adapter.
type AdapterFiles struct {
	Weights *Shard
	// SideFiles are sorted by name, and hold no descriptor.
	SideFiles []*File
}

// LoadAdapterConfig reads the adapter_config.json of a tree.
func LoadAdapterConfig(tree fs.FS) (*Document, error) {
	if !isFile(tree, filenames.AdapterConfig) {
		return nil, fmt.Errorf("no %s; give the directory that PEFT's save_pretrained wrote", filenames.AdapterConfig)
	}
	file, err := newEmptyCheckpoint().openFile(tree, filenames.AdapterConfig)
	if err != nil {
		return nil, err
	}
	defer file.Source.Close()
	return file.readDocument(maxConfigBytes)
}

// LoadAdapterFiles reads the header of the adapter in tree, and finds the side
// files whose names isSideFile accepts. The caller must close Weights.Source.
func LoadAdapterFiles(tree fs.FS, isSideFile func(name string) bool) (*AdapterFiles, error) {
	names, err := listTopLevelFiles(tree)
	if err != nil {
		return nil, err
	}
	files := &AdapterFiles{Weights: &Shard{}}
	if !containsSorted(names, filenames.AdapterWeights) {
		if index := slices.IndexFunc(names, filenames.IsAdapter); index >= 0 && filenames.DescribeUnsupportedWeights(names[index]) != "" {
			return nil, fmt.Errorf("%s: qfs reads only %s; load the adapter with PEFT and save it again with save_pretrained", names[index], filenames.AdapterWeights)
		}
		return nil, fmt.Errorf("%s is missing; download it", filenames.AdapterWeights)
	}
	loader := &sideFileSet{checkpoint: newEmptyCheckpoint(), tree: tree}
	templateNames, _ := fs.Glob(tree, "additional_chat_templates/*") // fails only for an invalid pattern
	for _, name := range append(names, templateNames...) {
		if isSideFile(name) {
			file, err := loader.loadFile(name)
			if err != nil {
				return nil, err
			}
			file.IsFromAdapter = true
			files.SideFiles = append(files.SideFiles, file)
		}
	}
	weights, err := loader.checkpoint.openFile(tree, filenames.AdapterWeights)
	if err != nil {
		return nil, err
	}
	if err := files.Weights.readHeader(weights); err != nil {
		return nil, errors.Join(filenames.AddToError(weights.Name, err), weights.Source.Close())
	}
	return files, nil
}

// ReadDocument parses a small JSON file.
func (f *File) ReadDocument() (*Document, error) { return f.readDocument(maxConfigBytes) }
