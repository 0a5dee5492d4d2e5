package views

// SourceFiles returns the sorted names of the source's files that the view uses.
func (v *View) SourceFiles() []string {
	names := make([]string, 0, len(v.layout.SourceFiles))
	for _, file := range v.layout.SourceFiles {
		if !file.IsFromAdapter {
			names = append(names, file.Name)
		}
	}
	return names
}

// ExcludedFiles returns the sorted names of the source's files that the view
// excludes. A name that ends in a slash stands for a whole directory.
func (v *View) ExcludedFiles() []string { return append([]string{}, v.layout.ExcludedFiles...) }

// EntryPoint returns the path, within the view, that an engine is given: "." for
// the directory, or the name of a GGUF view's first file.
func (v *View) EntryPoint() string { return v.layout.EntryPoint }
