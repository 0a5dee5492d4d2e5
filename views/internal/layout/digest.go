package layout

import (
	"fmt"
	"hash"

	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/quant"
	"qfs/tensorcodec"
	"qfs/views/internal/plan"
)

// digestBuilder hashes the resolved decisions of a layout. Two versions of qfs
// may resolve the same recipe differently.
type digestBuilder struct {
	plan *plan.Plan
	hash hash.Hash
	line []byte
	// descriptions caches the text of each conversion, since formatting it is slow.
	descriptions map[conversionKey]string
}

type conversionKey struct {
	action plan.Action
	source quant.Format
	target *format.Target
}

func (s *safetensorsContainer) hashTensors(digest hash.Hash) {
	b := &digestBuilder{plan: s.plan, hash: digest, descriptions: map[conversionKey]string{}}
	builder := shardBuilder{plan: s.plan}
	for _, shard := range s.plan.Checkpoint().Shards {
		builder.listTensors(shard)
		b.addShard(shard.Name, builder.tensors)
	}
}

func (b *digestBuilder) addShard(name string, tensors []outputTensor) {
	fmt.Fprintf(b.hash, "%q %d\n", name, len(tensors))
	for i := range tensors {
		t := &tensors[i]
		line := append(jsonedit.AppendString(b.line[:0], t.Name), t.DType.String()...)
		line = tensorcodec.AppendShape(line, t.Shape)
		if m := t.module; m != nil {
			decision := b.plan.GetDecision(m)
			line = append(line, b.describeConversion(conversionKey{decision.Action, m.Format, decision.OutputTarget()})...)
			line = append(line, b.plan.Importance.GetUse(m).String()...)
			if t.part == format.PartGlobalScale {
				for _, member := range b.plan.ListGlobalScaleGroup(m) {
					line = jsonedit.AppendString(line, member.Name)
				}
			}
		}
		b.line = append(line, '\n')
		b.hash.Write(b.line)
	}
}

func (b *digestBuilder) describeConversion(key conversionKey) string {
	description, ok := b.descriptions[key]
	if !ok {
		description = fmt.Sprintf("%d %v %s %#v", key.action, key.source, key.target.Scheme.Spec().Name, key.target.Encoder)
		b.descriptions[key] = description
	}
	return description
}
