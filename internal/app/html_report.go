package app

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"qfs/internal/report"
)

// CheckHTMLReportPath returns an error if path is not writable, is a file other
// than an earlier report, or overlaps a checkpoint in locations or selection.
func CheckHTMLReportPath(path string, locations []string, selection *ViewSelection) error {
	if path == "" {
		return errors.New("the path is empty; specify a file")
	}
	if err := checkOutputPath(path, append(selection.listReferences(), locations...)); err != nil {
		return err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return unix.Access(filepath.Dir(path), unix.W_OK)
	case err != nil:
		return err
	case info.IsDir():
		return errors.New("is a directory; specify a file")
	case info.Mode().IsRegular() && info.Size() > 0:
		return checkReportSignature(path)
	}
	return nil
}

func checkReportSignature(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	prefix, err := io.ReadAll(io.LimitReader(file, 512))
	if err == nil && !bytes.Contains(prefix, []byte(report.Signature)) {
		return errors.New("the file exists and qfs did not write it; remove it or specify another path")
	}
	return err
}

// WriteHTMLReport creates or overwrites the report at path.
func WriteHTMLReport(path string, comparisons []report.Comparison) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(report.WriteHTML(file, comparisons), file.Close())
}
