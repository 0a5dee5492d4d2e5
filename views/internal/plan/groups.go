package plan

import (
	"cmp"
	"errors"
	"fmt"

	"qfs/internal/checkpoint"
	"qfs/quant"
	"qfs/views/internal/compat"
)

// unifyFusedGroups gives the modules that vLLM fuses a single scheme.
func (b *builder) unifyFusedGroups() error {
	for _, group := range b.structure.groups {
		first := group[0]
		for _, other := range group[1:] {
			if b.getOutputFormat(first) == b.getOutputFormat(other) && b.hasZeroPoints(first) == b.hasZeroPoints(other) {
				continue
			}
			if pattern := cmp.Or(b.decisions[first.Index].pattern, b.decisions[other.Index].pattern); pattern != nil {
				return fmt.Errorf("%s: %q splits a group that loaders treat as one: %s and %s must have the same scheme",
					pattern.Origin, pattern.Text, first.Name, other.Name)
			}
			// A quantized source or a reference may already split a group.
			if first.IsQuantized() == other.IsQuantized() && b.reference == nil {
				b.leaveUnquantized(group, "fused with an unquantized module")
				break
			}
		}
	}
	return nil
}

// getOutputFormat returns a quantized module's format in the view, without the
// scale type, which may differ within a fused group.
func (p *Plan) getOutputFormat(m *checkpoint.Module) (format quant.Format) {
	if target := p.decisions[m.Index].Target; target != nil {
		format = target.Format
	} else if p.IsQuantized(m) {
		format = m.Format
	}
	format.Scale = quant.None
	return format
}

func (b *builder) leaveUnquantized(group []*checkpoint.Module, reason string) {
	for _, m := range group {
		if decision := &b.decisions[m.Index]; decision.Target != nil {
			*decision = decideUnquantized(m, decision.pattern, reason)
		}
	}
}

// applyShapeConstraints leaves a group unquantized if a loader would reject or
// misread it. If the user forced the scheme, a misread is an error and a rejection a note.
func (b *builder) applyShapeConstraints() error {
	var errs []error
	for _, group := range b.structure.groups {
		errs = append(errs, b.constrainGroup(group))
	}
	return errors.Join(errs...)
}

func (b *builder) constrainGroup(group []*checkpoint.Module) error {
	for _, m := range group {
		decision := &b.decisions[m.Index]
		target := decision.Target
		if target == nil {
			continue
		}
		if err := target.Scheme.CheckShape(target, m.ColumnCount); err != nil {
			if decision.isForced {
				return m.Codes.Errorf("cannot be encoded as %s: %w", target, err)
			}
			b.leaveUnquantized(group, err.Error())
			b.remedies[err.Error()] = suggestBlock(m, target)
			return nil
		}
		misread := compat.CheckSilentMisread(m, target, b.structure.attention, b.checkpoint.Architecture)
		shape := compat.CheckShapeConstraints(m, target, b.structure.attention, max(b.recipe.TP, 1))
		violation := cmp.Or(misread, shape.Reason)
		switch {
		case violation == "":
			continue
		case (misread != "" || shape.IsSilent) && decision.isForced && !b.recipe.SuppliesConfig():
			return m.Codes.Errorf("cannot be encoded as %s: %s; --keep leaves it unquantized", target, violation)
		case decision.isForced || misread == "" && m.IsQuantized() && m.Block == target.Block && m.Code == target.Code:
			b.addNote("%s: %s", getLeafName(m.Name), violation)
			if shape.IsVLLM {
				b.vllmShapeError = cmp.Or(b.vllmShapeError, m.Name+": "+shape.Reason)
			}
		default:
			if b.leaveUnquantized(group, violation); misread == "" {
				b.remedies[violation] = suggestBlock(m, target)
			}
		}
		return nil
	}
	return nil
}
