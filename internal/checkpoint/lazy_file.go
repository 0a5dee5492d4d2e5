package checkpoint

import (
	"crypto/rand"
	"errors"
	"io/fs"

	"qfs/internal/filenames"
	"qfs/source"
)

// lazyContent opens a file for the duration of each call, so that it holds no
// descriptor. The tree rejects a file that has changed since its first open.
type lazyContent struct {
	tree fs.FS
	name string
}

func (c lazyContent) withFile(use func(source.File) error) error {
	file, err := source.OpenFile(c.tree, c.name)
	if err != nil {
		return err
	}
	defer file.Close()
	return use(file)
}

func (c lazyContent) ReadAt(dst []byte, offset int64) (n int, err error) {
	err = c.withFile(func(file source.File) (err error) {
		n, err = file.ReadAt(dst, offset)
		return err
	})
	return n, err
}

// lazyFile is a [source.File] that holds no descriptor.
type lazyFile struct {
	*source.Reader
	content lazyContent
}

// lazyLocalFile is a lazyFile on a mounted filesystem.
type lazyLocalFile struct {
	lazyFile
	path string
}

// lazyAddressedFile is a lazyFile with a known content hash.
type lazyAddressedFile struct {
	lazyFile
	contentHash string
}

func (f lazyAddressedFile) ContentHash() string { return f.contentHash }

var (
	_ source.ContentAddressed = lazyAddressedFile{}
	_ source.Versioned        = lazyFile{}
	_ source.Prefetcher       = lazyFile{}
	_ source.Local            = lazyLocalFile{}
)

// newLazyFile returns a replacement for file that stays readable after file is closed.
func newLazyFile(tree fs.FS, file *File) source.File {
	content := lazyContent{tree, file.Name}
	lazy := lazyFile{source.NewFile(source.NewFileInfo(file.Name, file.Size, file.ModTime), content), content}
	if addressed, ok := file.Source.(source.ContentAddressed); ok {
		return lazyAddressedFile{lazy, addressed.ContentHash()}
	}
	if local, ok := file.Source.(source.Local); ok {
		return lazyLocalFile{lazy, local.Path()}
	}
	return lazy
}

func (f lazyFile) Version() (version string) {
	err := f.content.withFile(func(file source.File) error {
		if versioned, ok := file.(source.Versioned); ok {
			version = versioned.Version()
			return nil
		}
		info, err := file.Stat()
		if err == nil {
			version = info.ModTime().UTC().String()
		}
		return err
	})
	if err != nil {
		// A random version ensures that an unreadable file matches no other version.
		return "unreadable-" + rand.Text()
	}
	return version
}

func (f lazyFile) Prefetch(offset, length int64) {
	_ = f.content.withFile(func(file source.File) error { // the read reports the error
		source.Prefetch(file, offset, length)
		return nil
	})
}

func (f lazyLocalFile) Path() string { return f.path }

func (f lazyLocalFile) WithDescriptor(callback func(fd int) error) error {
	return f.content.withFile(func(file source.File) error {
		local, ok := file.(source.Local)
		if !ok {
			return filenames.AddToError(f.content.name, errors.New("no longer a local file; run the command again"))
		}
		return local.WithDescriptor(callback)
	})
}
