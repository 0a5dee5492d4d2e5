// Package family describes model architectures: the role of each module, its names
// in each loader, vLLM's fusion groups and the layouts of stacked experts. The facts
// come from architectures.txt, which is generated from the loaders themselves.
package family

import "strings"

// Role is the function of a module in the model.
type Role uint8

// The roles. Those from Attention to RoutedExpert are projections.
const (
	Unknown Role = iota
	// Attention includes other token mixers, such as Mamba's.
	Attention
	MLP
	SharedExpert
	RoutedExpert
	Embedding
	Head
	Router
	Tower
	Convolution
	NeverQuantized
	Drafter
	Selector
	Other
)

var roleDescriptions = [...]string{
	Unknown: "unrecognized module", Attention: "attention", MLP: "MLP", SharedExpert: "shared expert",
	RoutedExpert: "routed expert", Embedding: "embedding", Head: "output head", Router: "router",
	Tower: "vision or audio tower", Convolution: "convolution", NeverQuantized: "loaders build it unquantized",
	Drafter: "drafter input", Selector: "candidate selector", Other: "not an attention or MLP projection",
}

func (r Role) String() string { return roleDescriptions[r] }

// IsProjection reports whether modules of this role are quantized by default.
func (r Role) IsProjection() bool { return Attention <= r && r <= RoutedExpert }

// Split is how tensor parallelism divides a weight among ranks.
type Split uint8

// The splits.
const (
	Replicated Split = iota
	ByRows
	ByKVHeads // by rows, into at most one partition per key-value head
	ByCols
)

// Parts identifies the projections that a module stores in one fused tensor.
type Parts uint8

// The modules that are stored fused.
const (
	Single Parts = iota
	GateUp
	QKV
)

// Trait is a set of special cases in how loaders handle a module.
type Trait uint32

// The traits.
const (
	// Conv1D is GPT-2's transposed linear layer.
	Conv1D Trait = 1 << iota
	// TransformersUnquantized modules are not linear layers in transformers.
	TransformersUnquantized
	// LinearSubclass modules are skipped by transformers' FP8 quantizer.
	LinearSubclass
	// KeptInFloat32 modules are always built unquantized by transformers' FP8 quantizer.
	KeptInFloat32
	// SharedWeight modules have one weight under several names. transformers ties only the weight.
	SharedWeight
	// Reshaped weights are split or concatenated by transformers at load.
	Reshaped
	// Collected weights are Reshaped by code that assumes the scheme of the routed experts.
	Collected
	// ReadsWeight modules cannot be initialized by transformers without a tensor named weight.
	ReadsWeight
	// TransformersStacks marks routed experts that transformers keeps in 3-D parameters.
	TransformersStacks
	// Merged experts are stacked by transformers at load if they are stored split.
	Merged
	// VLLMUnquantized modules are always built unquantized by vLLM.
	VLLMUnquantized
	// VLLMUnnamed modules all have the empty name when vLLM looks them up in a config.
	VLLMUnnamed
	// VLLMUnskippable modules match no entry of an FP8 skip list, because vLLM renames the entries.
	VLLMUnskippable
	// OnlyBlockFP8 modules are loaded by vLLM or SGLang only as block FP8 or unquantized.
	OnlyBlockFP8
	// Reordered weights have their rows, and per-row scales, reordered by vLLM.
	Reordered
	// PermutedRows are reordered by vLLM within each head, and their scales are not.
	PermutedRows
	// SGLangPermutedRows are reordered by SGLang, and their scales are not.
	SGLangPermutedRows
	// NoGlobalScale modules are fused with modules under another parent.
	NoGlobalScale
)

// Has reports whether t includes any of traits.
func (t Trait) Has(traits Trait) bool { return t&traits != 0 }

// Class is the classification of one module.
type Class struct {
	Role  Role
	Split Split
	Parts Parts
	// IsLastInFusion marks the last module of a fusion group.
	IsLastInFusion bool
	// IsListed means that the table has the module, so its class is not a guess.
	IsListed bool
	Traits   Trait
	// Fusion is equal for the modules that vLLM concatenates into one matrix, and zero
	// for an unfused module.
	Fusion Fusion
	// Experts is the name prefix of the layer's routed experts, or "" outside them.
	Experts string

	// aliases apply to Experts if that is set, and otherwise to the module's name.
	aliases *aliasRules
}

// Fusion identifies one fused matrix.
type Fusion struct{ Parent, Name string }

// GetSchemeGroup returns the same key for modules that must share a scheme, and zero
// for an unconstrained module.
func (c *Class) GetSchemeGroup() Fusion {
	if c.Experts != "" {
		return Fusion{Parent: c.Experts}
	}
	return c.Fusion
}

// SplitName splits name at its last dot.
func SplitName(name string) (parent, leaf string) {
	dot := strings.LastIndexByte(name, '.')
	return name[:max(dot, 0)], name[dot+1:]
}

// IsIndex reports whether a name component is a number.
func IsIndex(component string) bool {
	for i := range len(component) {
		if component[i] < '0' || component[i] > '9' {
			return false
		}
	}
	return component != ""
}
