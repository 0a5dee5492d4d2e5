package recipe

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"qfs/internal/filenames"
	"qfs/internal/format"
)

const maxTP = 4096

// Adjustments change recipes as their top-level keys of the same names do.
type Adjustments struct {
	Keep, Only []string
	// Include and Exclude are globs of side files.
	Include, Exclude []string
	// Block is ROWSxCOLUMNS, for the first scheme in a recipe that takes a block size.
	Block string
	// Scale is f32, bf16 or pow2, for every scheme that takes it.
	Scale string
	// Search turns scale search on or off, for every scheme that has it.
	Search *bool
	// Symmetric turns zero points off or on, for every scheme that has them.
	Symmetric *bool
	// TP is the number of tensor-parallel ranks that shapes must divide among.
	TP int
	// SplitSize is the maximum size of a GGUF file, such as 48GB.
	SplitSize string
	// MaxSize is the maximum size of the view, such as 120MB.
	MaxSize string
	// Imatrix is the path of an importance matrix.
	Imatrix string
	// LoRA has adapters to merge, each as ADAPTER[:SCALE].
	LoRA []string
}

// Apply changes the recipes. An option that none of them takes is an error.
func (a Adjustments) Apply(recipes ...*Recipe) error {
	keep, keepErr := appendPatterns(nil, a.Keep, "--keep")
	only, onlyErr := appendPatterns(nil, a.Only, "--only")
	include, includeErr := parseGlobs(a.Include, "--include")
	exclude, excludeErr := parseGlobs(a.Exclude, "--exclude")
	splitSize, splitErr := parseSize(a.SplitSize, "split size")
	errs := []error{keepErr, onlyErr, includeErr, excludeErr, splitErr, a.applyAdapters(recipes), a.applyImatrix(recipes), a.applyMaxSize(recipes)}
	if a.TP < 0 || a.TP > maxTP {
		errs = append(errs, fmt.Errorf("tp must be from 1 to %d, not %d", maxTP, a.TP))
	}
	if a.Scale != "" {
		errs = append(errs, checkChoice("scale", format.ScaleOption(a.Scale), format.AllScaleOptions))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	var applied appliedOptions
	var names []string
	ggufCount := 0
	for _, r := range recipes {
		r.Keep, names = append(r.Keep, keep...), append(names, r.Name)
		if r.IsGGUF() {
			r.SplitSize = cmp.Or(splitSize, r.SplitSize)
			ggufCount++
			continue
		}
		r.Only, r.TP = append(r.Only, only...), cmp.Or(a.TP, r.TP)
		r.Include, r.Exclude = append(r.Include, include...), append(r.Exclude, exclude...)
		if err := a.applyToRules(r, &applied); err != nil {
			return fmt.Errorf("%s: %w", r.Name, err)
		}
	}
	switch name := strings.Join(names, ", "); {
	case ggufCount > 0 && ggufCount == len(recipes) && a.findSafetensorsFlag() != "":
		return newSafetensorsOptionError(a.findSafetensorsFlag(), name)
	case ggufCount == 0 && splitSize > 0:
		return fmt.Errorf("a split size applies only to GGUF views, such as gguf-q4_k_m, not to %s", name)
	case a.Block != "" && !applied.block:
		return fmt.Errorf("there is no block size to change in %s", name)
	case a.Scale != "" && !applied.scale:
		return fmt.Errorf("there are no scales that can be %s in %s", a.Scale, name)
	case a.Search != nil && !applied.search:
		return fmt.Errorf("there is no scale search in %s; int4 and nvfp4 have one", name)
	case a.Symmetric != nil && !applied.symmetric:
		return fmt.Errorf("there is no rule with the scheme int4 in %s; no other scheme takes symmetric", name)
	}
	return nil
}

func parseGlobs(texts []string, flag string) (globs []filenames.Glob, err error) {
	for _, text := range texts {
		glob, err := filenames.ParseGlob(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		globs = append(globs, glob)
	}
	return globs, nil
}

type appliedOptions struct{ block, scale, search, symmetric bool }

func (a Adjustments) applyToRules(r *Recipe, applied *appliedOptions) error {
	scale := format.ScaleOption(a.Scale)
	if r.reference != "" {
		r.Scale, r.Search = cmp.Or(scale, r.Scale), cmp.Or(a.Search, r.Search)
		applied.scale, applied.search = true, true
	}
	blockSchemeName := ""
	for i := range r.Rules {
		rule := &r.Rules[i]
		scheme := format.FindScheme(rule.Scheme)
		if scheme == nil {
			continue
		}
		spec := scheme.Spec()
		if a.Block != "" && spec.ValidateBlock != nil && cmp.Or(blockSchemeName, rule.Scheme) == rule.Scheme {
			rule.Block, blockSchemeName, applied.block = normalizeBlock(a.Block), rule.Scheme, true
		}
		if spec.AcceptsScale(scale) {
			rule.Scale, applied.scale = scale, true
		}
		if a.Search != nil && spec.CanSearch {
			rule.Search, applied.search = a.Search, true
		}
		if a.Symmetric != nil && spec.HasZeroPoints() {
			rule.Symmetric, applied.symmetric = a.Symmetric, true
		}
		if _, err := rule.ResolveTarget(); err != nil {
			return err
		}
	}
	return nil
}

// normalizeBlock gives a block size one spelling, because qfs.json records it.
func normalizeBlock(text string) string { return strings.ToLower(strings.ReplaceAll(text, " ", "")) }
