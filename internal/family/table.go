package family

import (
	_ "embed" // for the table
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// tableText has one paragraph per group of identical model types. Only the
// paragraph in use is parsed, so its size does not slow start-up.
//
//go:embed architectures.txt
var tableText string

// Flag is a set of properties of a model type.
type Flag uint16

// The flags.
const (
	// InTransformers types are built into transformers.
	InTransformers Flag = 1 << iota
	// InVLLM types were constructed with vLLM's own implementation.
	InVLLM
	// InVLLMUnconstructed types have an implementation that vLLM's CPU build cannot construct.
	InVLLMUnconstructed
	// VLLMDropsScales types ignore, instead of rejecting, the scale of a layer built unquantized.
	VLLMDropsScales
	// VLLMRejectsBlockFP8 types expect one FP8 scale per tensor.
	VLLMRejectsBlockFP8
	// TransformersBreaksSkipList types have every entry of an FP8 skip list renamed by transformers.
	TransformersBreaksSkipList
	// TransformersRejectsQuantizers types split a weight at load, which fails under any quantization_config.
	TransformersRejectsQuantizers
	// TransformersRejectsFP8Experts types lack a config key that transformers needs for FP8 experts on a GPU.
	TransformersRejectsFP8Experts
	// HasTextCausalLM types have a causal LM class that is built from text_config alone.
	HasTextCausalLM
	// CollectsTensors types have Collected tensors that are not 2-D weights.
	CollectsTensors
	// ExpertsAsLinears types get one linear layer per expert from transformers under compressed-tensors.
	ExpertsAsLinears
)

// Has reports whether f includes any of flags.
func (f Flag) Has(flags Flag) bool { return f&flags != 0 }

var (
	flagsByName = map[string]Flag{
		"transformers": InTransformers, "vllm": InVLLM, "vllm-unconstructed": InVLLMUnconstructed, "vllm-drops-scales": VLLMDropsScales,
		"vllm-no-block": VLLMRejectsBlockFP8, "collects-tensors": CollectsTensors, "experts-as-linears": ExpertsAsLinears,
		"transformers-breaks-skip-list": TransformersBreaksSkipList, "transformers-no-quantizer": TransformersRejectsQuantizers,
		"transformers-no-fp8-experts": TransformersRejectsFP8Experts, "text-causal-lm": HasTextCausalLM,
	}
	rolesByName = map[string]Role{
		"auto": Unknown, "attention": Attention, "mlp": MLP, "shared-expert": SharedExpert, "experts": RoutedExpert,
		"embedding": Embedding, "head": Head, "router": Router, "tower": Tower, "other": Other,
	}
	traitsByName = map[string]Trait{
		"conv1d": Conv1D, "transformers-unquantized": TransformersUnquantized, "subclass": LinearSubclass, "float32": KeptInFloat32,
		"reshaped": Reshaped, "collected": Collected, "reads-weight": ReadsWeight, "transformers-stacks": TransformersStacks,
		"merged": Merged, "vllm-unquantized": VLLMUnquantized, "vllm-unnamed": VLLMUnnamed,
		"vllm-unskippable": VLLMUnskippable, "shared": SharedWeight, "only-block-fp8": OnlyBlockFP8, "reordered": Reordered,
		"sglang-unquantized": SGLangPermutedRows, "no-global-scale": NoGlobalScale,
	}
	splitsByName = map[string]Split{"replicated": Replicated, "rows": ByRows, "qkv": ByRows, "kv_heads": ByKVHeads, "columns": ByCols}
	formsByName  = map[string]QuantizedForm{"split": SplitExperts, "stay-stacked": StayStacked, "mxfp4-blocks": MXFP4Blocks, "unconverted": Unconverted}
)

// typeFacts is one paragraph of the table.
type typeFacts struct {
	flags Flag
	// prefixes are the base model prefixes, which checkpoints may have or lack.
	prefixes, unstoredNames, tiedNames, towerRoots []string
	stacks                                         []*StackLayout
	records                                        []*record
	recordsByPattern                               map[string]*record
}

// record describes the modules whose names match one pattern.
type record struct {
	components []string
	// class has the Role Unknown if only vLLM knows the module.
	class Class
	// hasSplit means that vLLM's layer supplied class.Split.
	hasSplit           bool
	transformers, vllm []rewrite
}

// findTypeFacts returns empty facts for a type that the table lacks.
func findTypeFacts(modelType string) *typeFacts {
	for paragraph := range strings.SplitSeq(tableText, "\n\n") {
		title, body, _ := strings.Cut(paragraph, "\n")
		if names, ok := strings.CutPrefix(title, "type "); ok && slices.Contains(strings.Fields(names), modelType) {
			return parseTypeFacts(body)
		}
	}
	return &typeFacts{}
}

// parseTypeFacts panics on a syntax error. A test parses every paragraph.
func parseTypeFacts(body string) *typeFacts {
	facts := &typeFacts{recordsByPattern: map[string]*record{}}
	for line := range strings.Lines(body) {
		switch fields := strings.Fields(line); fields[0] {
		case "flags":
			for _, name := range fields[1:] {
				facts.flags |= mustLookUp(flagsByName, name)
			}
		case "prefixes":
			facts.prefixes = fields[1:]
		case "unstored":
			facts.unstoredNames = fields[1:]
		case "tied":
			facts.tiedNames = fields[1:]
		case "towers":
			facts.towerRoots = fields[1:]
		case "stack":
			facts.stacks = append(facts.stacks, &StackLayout{
				Suffix: fields[1], Projections: strings.Split(fields[2], ","), Quantized: mustLookUp(formsByName, fields[3]),
				Transposed: slices.Contains(fields[4:], "transposed"), Restacks: slices.Contains(fields[4:], "restack"),
			})
		case "module":
			r := parseRecord(fields[1:])
			facts.records, facts.recordsByPattern[fields[1]] = append(facts.records, r), r
		default:
			panic(fmt.Sprintf("architectures.txt: unknown line %q", line))
		}
	}
	return facts
}

func parseRecord(fields []string) *record {
	r := &record{components: strings.Split(fields[0], "."), class: Class{Role: mustLookUp(rolesByName, fields[1])}}
	for _, field := range fields[2:] {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "transformers":
			r.transformers = parseRewrites(value)
		case "vllm":
			r.vllm = parseRewrites(value)
		case "fuse":
			r.class.Fusion.Name = value
		case "last":
			r.class.IsLastInFusion = true
		case "two-parts":
			r.class.Parts = GateUp
		case "split":
			if r.class.Split, r.hasSplit = mustLookUp(splitsByName, value), true; value == "qkv" {
				r.class.Parts = QKV
			}
		default:
			r.class.Traits |= mustLookUp(traitsByName, key)
		}
	}
	return r
}

func parseRewrites(text string) (rewrites []rewrite) {
	for item := range strings.SplitSeq(text, ",") {
		countText, prefix, _ := strings.Cut(item, ">")
		dropCount, err := strconv.Atoi(countText)
		if err != nil {
			panic(fmt.Sprintf("architectures.txt: invalid rewrite %q", item))
		}
		rule := rewrite{dropCount: dropCount}
		if prefix != "" {
			rule.prefix = strings.Split(prefix, ".")
		}
		rewrites = append(rewrites, rule)
	}
	return rewrites
}

func mustLookUp[Value any](values map[string]Value, name string) Value {
	value, ok := values[name]
	if !ok {
		panic(fmt.Sprintf("architectures.txt: unknown word %q", name))
	}
	return value
}
