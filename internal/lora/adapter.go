// Package lora merges PEFT adapters into a checkpoint. Merging reads only headers: the
// result is a derived checkpoint whose weights are computed as they are read.
package lora

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/internal/jsonedit"
	"qfs/source"
)

// Adapter is an open PEFT adapter. It is read-only and safe for concurrent use.
type Adapter struct {
	// Digest hashes the content of the adapter's config and weights.
	Digest string

	files  *checkpoint.AdapterFiles
	config *config
}

// Open reads and validates the adapter in tree, which must stay open while it is in use.
func Open(tree fs.FS) (_ *Adapter, err error) {
	// An unsupported kind of adapter is a better explanation than any file that it lacks.
	document, err := checkpoint.LoadAdapterConfig(tree)
	if err != nil {
		return nil, err
	}
	a := &Adapter{}
	if a.config, err = parseConfig(document.Text); err != nil {
		return nil, fmt.Errorf("%s: %w", filenames.AdapterConfig, err)
	}
	if a.files, err = checkpoint.LoadAdapterFiles(tree, isTokenizerFile); err != nil {
		return nil, err
	}
	weightsHash, err := hashFile(a.files.Weights.File)
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	a.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(fmt.Appendf(nil, "%s\n%s", weightsHash, document.Text)))
	return a, nil
}

// Close closes the adapter's files, after which its merged checkpoints cannot be read.
func (a *Adapter) Close() error { return a.files.Weights.Source.Close() }

// ListFileNames returns the names of the files that a merge uses.
func (a *Adapter) ListFileNames() []string {
	names := []string{filenames.AdapterConfig, filenames.AdapterWeights}
	for _, file := range a.files.SideFiles {
		names = append(names, file.Name)
	}
	return names
}

// hashFile returns the SHA-256 of a file, which the Hub reports without a download.
func hashFile(file *checkpoint.File) (string, error) {
	if addressed, ok := file.Source.(source.ContentAddressed); ok && len(addressed.ContentHash()) == 2*sha256.Size {
		return addressed.ContentHash(), nil
	}
	digest := sha256.New()
	_, err := io.CopyBuffer(digest, io.NewSectionReader(file, 0, file.Size), make([]byte, 256<<10))
	return fmt.Sprintf("%x", digest.Sum(nil)), err
}

// ReadBaseModel returns the name and revision of the model that the adapter in tree was
// trained on. Either is empty if the config does not give it.
func ReadBaseModel(tree fs.FS) (name, revision string) {
	document, err := checkpoint.LoadAdapterConfig(tree)
	if err != nil {
		return "", ""
	}
	root := jsonedit.Document(document.Text)
	return root.Get("base_model_name_or_path").Str, root.Get("revision").Str
}
