package lora

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"qfs/internal/checkpoint"
)

// maxReportedErrors keeps the message short for an adapter of another model.
const maxReportedErrors = 5

const noMatch = "matches no weight of the source; use the base model that the adapter was trained on"

// merger applies one adapter to one checkpoint.
type merger struct {
	*Adapter
	scale   float64
	factors *FactorCache

	// base is replaced by each step, which derivation collects the changes of.
	base       *checkpoint.Checkpoint
	derivation *checkpoint.Derivation
	names      nameResolver
	// tied is nil unless the head shares the embedding's weight.
	tied *tiedPair
	// resizedBy is nil, or a tensor of the adapter with the new size of the vocabulary.
	resizedBy *checkpoint.Tensor

	notes      []string
	errs       []error
	errorCount int
}

// Merge returns base with the adapter merged into it, and what a user should know about
// the result. scale multiplies the low-rank update. The result reads the files of base and
// of the adapter, and must not be closed.
func (a *Adapter) Merge(base *checkpoint.Checkpoint, scale float64, factors *FactorCache) (merged *checkpoint.Checkpoint, notes []string, err error) {
	m := &merger{Adapter: a, scale: scale, factors: factors, base: base, names: newNameResolver(base)}
	if len(a.files.Weights.Tensors) == 0 {
		return nil, nil, fmt.Errorf("%s: contains no tensor; save the adapter again, from a process that has all of its parameters", a.files.Weights.Name)
	}
	targets, saved := m.groupTensors()
	// Factors have the shapes of the replaced tensors, so those come first.
	if len(saved) > 0 {
		m.runStep(func() { m.replaceTensors(saved) })
	}
	if m.resizedBy != nil && m.errorCount == 0 {
		m.checkVocabulary(base)
	}
	m.runStep(func() {
		m.replaceTokenizer()
		m.patchTargets(targets)
	})
	if m.errorCount > len(m.errs) {
		m.errs = append(m.errs, fmt.Errorf("and %d more errors", m.errorCount-len(m.errs)))
	}
	if m.errorCount > 0 {
		return nil, nil, errors.Join(m.errs...)
	}
	m.base.Adapters = append(slices.Clip(base.Adapters), a.Digest+":"+strconv.FormatFloat(scale, 'g', -1, 64))
	return m.base, m.notes, nil
}

func (m *merger) runStep(addChanges func()) {
	if m.errorCount > 0 {
		return
	}
	m.derivation, m.tied = m.base.StartDerivation(), m.findTiedPair()
	if addChanges(); m.errorCount == 0 {
		var err error
		m.base, err = m.derivation.Build()
		m.addError(err)
	}
}

func (m *merger) addError(err error) {
	if err == nil {
		return
	}
	if m.errorCount++; len(m.errs) < maxReportedErrors {
		m.errs = append(m.errs, err)
	}
}

func (m *merger) addNote(note string) {
	if !slices.Contains(m.notes, note) {
		m.notes = append(m.notes, note)
	}
}
