package layout

import (
	"cmp"
	"slices"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/format"
	"qfs/tensorcodec"
	"qfs/views/internal/plan"
)

// outputTensor is one tensor of a view, with the origin of its bytes.
type outputTensor struct {
	tensorcodec.Tensor
	// original is a source tensor that is copied, or cast if its dtype differs.
	original *checkpoint.Tensor
	// If original is nil, the tensor is a part of module, or of its whole stack.
	module *checkpoint.Module
	part   format.Part
}

// shardBuilder reuses its buffers from one shard to the next.
type shardBuilder struct {
	plan          *plan.Plan
	tensors       []outputTensor
	header        []byte
	schemeTensors []format.Tensor
	headerTensors []tensorcodec.Tensor
}

// listTensors sets b.tensors to those of a shard in byte order, and reports
// whether they are exactly the source's.
func (b *shardBuilder) listTensors(shard *checkpoint.Shard) (isUnchanged bool) {
	b.tensors, isUnchanged = b.tensors[:0], !shard.HasShadowedTensors
	for _, t := range shard.Tensors {
		modules := t.Modules()
		var decision plan.Decision
		if len(modules) > 0 {
			decision = b.plan.GetDecision(modules[0])
		}
		switch restack := b.plan.GetRestack(t.Module); {
		case b.plan.DropsTensor(t):
		case decision.Action == plan.ActionCopy && b.plan.CastsTensor(t):
			b.tensors = append(b.tensors, outputTensor{Tensor: tensorcodec.Tensor{Name: t.Name, DType: tensorcodec.BF16, Shape: t.Shape}, original: t})
		case decision.Action == plan.ActionCopy && t.IsComputed(), b.plan.Importance.FindFoldedTensor(t) != nil:
			b.tensors = append(b.tensors, outputTensor{Tensor: tensorcodec.Tensor{Name: t.Name, DType: t.ModelDType(), Shape: t.Shape}, original: t})
		case decision.Action == plan.ActionCopy, decision.Action == plan.ActionAlreadyEncoded && !slices.Contains(t.Storage().ActivationScales, t):
			b.tensors = append(b.tensors, outputTensor{Tensor: t.Tensor, original: t})
			continue
		case t != t.Storage().Codes:
			// All tensors of a converted weight go to the shard of its codes.
		case restack != nil:
			if t.Module == restack.FirstModule() {
				b.tensors = append(b.tensors, outputTensor{Tensor: restack.Header(), module: t.Module})
			}
		case plan.StaysStacked(t.Stack, decision.OutputTarget()):
			b.addModule(modules[0])
		default:
			for _, m := range modules {
				b.addModule(m)
			}
		}
		isUnchanged = false
	}
	if !isUnchanged {
		sortTensors(b.tensors)
	}
	return isUnchanged
}

func (b *shardBuilder) addModule(m *checkpoint.Module) {
	target := b.plan.GetDecision(m).OutputTarget()
	b.schemeTensors = plan.ListOutputTensors(b.schemeTensors[:0], m, target)
	for _, tensor := range b.schemeTensors {
		header := tensorcodec.Tensor{Name: plan.GetOutputName(m, target, tensor), DType: tensor.DType, Shape: tensor.Shape}
		b.tensors = append(b.tensors, outputTensor{Tensor: header, module: m, part: tensor.Part})
	}
}

// renderHeader sets b.header for b.tensors, and returns the size of the shard.
func (b *shardBuilder) renderHeader(shard *checkpoint.Shard) int64 {
	b.headerTensors = b.headerTensors[:0]
	for i := range b.tensors {
		b.headerTensors = append(b.headerTensors, b.tensors[i].Tensor)
	}
	b.header = tensorcodec.AppendHeader(b.header[:0], shard.Metadata, b.headerTensors)
	last := b.headerTensors[len(b.headerTensors)-1]
	return last.Offset + last.Size
}

// sortTensors sorts by name, so that a scale follows its weight and loaders read
// sequentially. Safetensors allows no padding, so a tensor whose size would
// misalign the next one moves to the end, widest dtype first.
func sortTensors(tensors []outputTensor) {
	alignment := int64(1)
	for i := range tensors {
		tensors[i].Size = tensors[i].ByteLength()
		alignment = max(alignment, tensors[i].DType.Alignment())
	}
	getSortKey := func(t *tensorcodec.Tensor) int64 {
		if t.Size&(alignment-1) == 0 {
			return 0
		}
		return alignment - t.DType.Alignment()
	}
	slices.SortFunc(tensors, func(a, b outputTensor) int {
		if order := cmp.Compare(getSortKey(&a.Tensor), getSortKey(&b.Tensor)); order != 0 {
			return order
		}
		return strings.Compare(a.Name, b.Name)
	})
}
