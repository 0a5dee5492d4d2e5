// Package recipe parses and validates the recipes that define views. A recipe
// is independent of any checkpoint.
package recipe

import (
	"fmt"
	"path/filepath"
	"slices"

	"qfs/internal/family"
	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
)

// Recipe says what a view does to each module.
type Recipe struct {
	// Name is the view's directory in a mount.
	Name        string
	Description string
	// MaxSize is 0, or the size in bytes up to which the view upgrades modules to more precise schemes.
	MaxSize int64

	Settings
	// reference is the location of the checkpoint to imitate, or "".
	reference string
	imatrix   Imatrix
	adapters  []Adapter
}

// Settings are the fields of a recipe that determine a view's bytes. qfs.json
// records them as JSON, which is itself a valid recipe.
type Settings struct {
	Keep  Patterns `json:"keep,omitempty"`
	Only  Patterns `json:"only,omitempty"`
	Rules []Rule   `json:"rules,omitempty"`
	Cast  CastKind `json:"cast,omitempty"`
	// Scale and Search apply to modules that follow a reference. Rules have their own.
	Scale  format.ScaleOption `json:"scale,omitempty"`
	Search *bool              `json:"search,omitempty"`
	TP     int                `json:"tp,omitempty"`
	Config jsonedit.Object    `json:"config,omitempty"`
	// Include and Exclude change which side files the view contains. They stay out of
	// qfs.json, which is published, because the name of an excluded file can be private.
	Include []filenames.Glob `json:"-"`
	Exclude []filenames.Glob `json:"-"`
	// GGUF names a mix of llama.cpp, such as q4_k_m. It is empty for safetensors.
	GGUF string `json:"gguf,omitempty"`
	// SplitSize is the maximum size of a GGUF file in bytes, or 0 for a single file.
	SplitSize int64 `json:"split_size,omitempty"`
}

// Rule assigns a scheme to the modules that have its role and match its patterns.
type Rule struct {
	Match  Patterns           `json:"match,omitempty"`
	Role   Role               `json:"role,omitempty"`
	Scheme string             `json:"scheme"`
	Block  string             `json:"block,omitempty"`
	Scale  format.ScaleOption `json:"scale,omitempty"`
	Search *bool              `json:"search,omitempty"`
	// Symmetric is nil for zero points wherever loaders take them.
	Symmetric *bool `json:"symmetric,omitempty"`
}

// The values of [Rule.Scheme] that do not quantize.
const (
	SchemeKeep   = "keep"   // copied if unquantized, and otherwise decoded to BF16
	SchemeBF16   = "bf16"   // converted to BF16
	SchemeSource = "source" // copied
)

// Role selects projections by their function.
type Role string

const roleProjections Role = "projections"

var familyRoles = map[Role]family.Role{
	"attention": family.Attention, "mlp": family.MLP, "experts": family.RoutedExpert, "shared-experts": family.SharedExpert,
}

// Includes reports whether the rule's role selects modules of a family role.
func (r Role) Includes(role family.Role) bool { return r == roleProjections || familyRoles[r] == role }

// CastKind selects tensors, of any shape, that are cast to BF16.
type CastKind string

// The kinds of cast.
const (
	CastModel CastKind = "model" // tensors of the model's dtype
	CastFP8   CastKind = "fp8"   // 8-bit floats, without applying scales
)

// Like returns the recipe that encodes each module as a reference checkpoint does.
func Like(reference string) *Recipe {
	return &Recipe{Name: "like", Description: "Encoded as in " + filepath.Base(reference), reference: expandHome(reference)}
}

// Reference returns the location of the checkpoint that the recipe imitates, or "".
func (r *Recipe) Reference() string { return r.reference }

// Clone returns a copy that [Adjustments.Apply] on r does not change.
func (r *Recipe) Clone() *Recipe {
	clone := *r
	clone.Keep, clone.Only, clone.Rules = slices.Clone(r.Keep), slices.Clone(r.Only), slices.Clone(r.Rules)
	clone.Include, clone.Exclude = slices.Clone(r.Include), slices.Clone(r.Exclude)
	clone.adapters = slices.Clone(r.adapters)
	return &clone
}

// Quantizes reports whether the view must contain a quantized tensor.
func (r *Recipe) Quantizes() bool {
	return r.reference != "" || slices.ContainsFunc(r.Rules, func(rule Rule) bool { return format.FindScheme(rule.Scheme) != nil })
}

// CopiesUnselected reports whether every module that the recipe does not select is copied.
func (r *Recipe) CopiesUnselected() bool { return r.Only != nil || r.Cast == CastFP8 }

// QuantizationPatch returns the recipe's changes to quantization_config, or nil.
func (r *Recipe) QuantizationPatch() jsonedit.Object {
	patch, _ := r.Config[format.ConfigKey].(jsonedit.Object)
	return patch
}

// SuppliesConfig reports whether the recipe sets quant_method, and so is
// responsible for describing the view's encodings.
func (r *Recipe) SuppliesConfig() bool { return r.QuantizationPatch()["quant_method"] != nil }

// ResolveTarget applies the rule's options to its scheme. It returns nil if the
// rule does not quantize.
func (r *Rule) ResolveTarget() (*format.Target, error) {
	options := format.Options{Block: r.Block, Scale: r.Scale, Search: r.Search, Symmetric: r.Symmetric}
	if scheme := format.FindScheme(r.Scheme); scheme != nil {
		return format.NewTarget(scheme, options)
	}
	if options != (format.Options{}) {
		return nil, fmt.Errorf("scheme %s takes no options", r.Scheme)
	}
	return nil, nil
}
