package views

import (
	"bytes"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"time"

	"qfs/internal/termsafe"
	"qfs/source"
	"qfs/tensorcodec"
	"qfs/views/internal/layout"
	"qfs/views/recipe"
)

// Tree returns the files of a mount: a directory per view, and in .qfs a table of
// the tensors of the source and of each view. The views' names must differ.
func Tree(s *Source, views []*View) fs.FS {
	var entries []source.Entry
	var modTime time.Time
	var hashing sync.WaitGroup
	for _, v := range views {
		hashing.Go(func() { v.getModTime() })
	}
	hashing.Wait()
	for _, v := range views {
		modTime = v.getModTime()
		for _, entry := range v.getEntries() {
			entry.Path = v.Name() + "/" + entry.Path
			entries = append(entries, entry)
		}
		entries = append(entries, newTableEntry(v.Name(), modTime, v.layout.ListTensors))
	}
	return source.NewTree(append(entries, newTableEntry(recipe.ReservedName, modTime, s.listTensors)))
}

func (s *Source) listTensors() []layout.TensorInfo {
	tensors := make([]layout.TensorInfo, len(s.checkpoint.Tensors))
	for i, t := range s.checkpoint.Tensors {
		tensors[i] = layout.NewTensorInfo(&t.Tensor, t.Shard.Name)
	}
	return tensors
}

func newTableEntry(name string, modTime time.Time, listTensors func() []layout.TensorInfo) source.Entry {
	path := ".qfs/" + name + ".tsv"
	getText := sync.OnceValue(func() []byte { return renderTable(listTensors()) })
	getSize := func() int64 { return int64(len(getText())) }
	return source.Entry{Path: path, ModTime: modTime, SizeFunc: getSize, Open: func() (source.File, error) {
		return source.NewFile(source.NewFileInfo(path, getSize(), modTime), bytes.NewReader(getText())), nil
	}}
}

// renderTable writes one line per tensor: name, dtype, shape, size in bytes and shard.
func renderTable(tensors []layout.TensorInfo) (text []byte) {
	for _, t := range tensors {
		text = append(append(text, escapeCell(t.Name)...), '\t')
		text = append(append(text, t.Type...), '\t')
		text = append(tensorcodec.AppendShape(text, t.Shape), '\t')
		text = append(strconv.AppendInt(text, t.Size, 10), '\t')
		text = append(append(text, escapeCell(t.Shard)...), '\n')
	}
	return bytes.Clone(text)
}

// escapeCell percent-encodes a first character that makes a spreadsheet evaluate
// or unquote the cell. Quotes would not help, because importers remove them.
func escapeCell(name string) string {
	if name != "" && strings.ContainsAny(name[:1], "=@+-\"' %") {
		name = fmt.Sprintf("%%%02X%s", name[0], name[1:])
	}
	return termsafe.Escape(name)
}
