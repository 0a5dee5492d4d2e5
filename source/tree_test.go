package source_test

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"qfs/source"
)

func newTextEntry(path, text string) source.Entry {
	size, modTime := int64(len(text)), time.Unix(1e9, 0)
	return source.Entry{Path: path, Size: size, ModTime: modTime, Open: func() (source.File, error) {
		return source.NewFile(source.NewFileInfo(path, size, modTime), strings.NewReader(text)), nil
	}}
}

func ExampleNewTree() {
	tree := source.NewTree([]source.Entry{newTextEntry("bf16/config.json", `{"dtype": "bfloat16"}`)})
	file, err := source.OpenFile(tree, "bf16/config.json")
	if err != nil {
		panic(err)
	}
	buffer := make([]byte, 8)
	n, err := file.ReadAt(buffer, 11)
	fmt.Println(string(buffer[:n]), err, file.Close())
	// Output: bfloat16 <nil> <nil>
}

func TestTreeImplementsFS(t *testing.T) {
	tree := source.NewTree([]source.Entry{
		newTextEntry("b", "second"), newTextEntry("a/deep/file", "nested"), newTextEntry("a/empty", ""), {Path: "directory"},
		newTextEntry("b", "repeated"), newTextEntry("b/below-a-file", "x"), newTextEntry("../outside", "x"),
	})
	if err := fstest.TestFS(tree, "b", "a/deep/file", "a/empty", "directory"); err != nil {
		t.Fatal(err)
	}
	if text, err := fs.ReadFile(tree, "b"); string(text) != "second" {
		t.Errorf("b: content %q, error %v; expected the first entry's content", text, err)
	}
	if rootNames, _ := fs.Glob(tree, "*"); strings.Join(rootNames, " ") != "a b directory" {
		t.Errorf("the root contains %v, expected a, b and directory", rootNames)
	}
}

func TestReadDirDoesNotCallSizeFunc(t *testing.T) {
	callCount := 0
	entry := newTextEntry("lazy", "12345")
	entry.Size, entry.SizeFunc = 0, func() int64 { callCount++; return 5 }
	tree := source.NewTree([]source.Entry{entry})
	if _, err := fs.ReadDir(tree, "."); err != nil || callCount != 0 {
		t.Fatalf("ReadDir: error %v, %d SizeFunc calls; expected none", err, callCount)
	}
	if info, err := fs.Stat(tree, "lazy"); err != nil || info.Size() != 5 {
		t.Fatalf("Stat = %v, %v; expected size 5", info, err)
	}
}
