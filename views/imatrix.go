package views

import (
	"errors"
	"fmt"
	"sync"

	"qfs/internal/checkpoint"
	"qfs/internal/imatrix"
	"qfs/internal/namerange"
	"qfs/source"
	"qfs/views/internal/plan"
)

// ErrImatrixUnused is wrapped by the error of a view in which no weight depends on its importance matrix.
var ErrImatrixUnused = plan.ErrImatrixUnused

// imatrixCache opens each importance matrix once for all views of a source.
type imatrixCache struct {
	mu           sync.Mutex
	calibrations map[string]*imatrix.Calibration
	files        []source.File
}

func (c *imatrixCache) close() (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// applyImatrix returns p with the importance matrix of its recipe, if it has one.
func applyImatrix[P interface {
	Recipe() *Recipe
	WithImportance(*imatrix.Calibration) (P, error)
}](s *Source, p P) (P, error) {
	setting := p.Recipe().Imatrix()
	if setting.Path == "" {
		if setting.Digest != "" {
			return p, fmt.Errorf("qfs.json identifies an importance matrix only by its digest; give the file with digest %s to --imatrix", setting.Digest)
		}
		return p, nil
	}
	calibration, err := s.loadCalibration(setting.Path)
	if err != nil {
		return p, fmt.Errorf("importance matrix %w", err)
	}
	if setting.Digest != "" && setting.Digest != calibration.Digest {
		return p, fmt.Errorf("importance matrix %s has digest %s; expected %s, which the recipe records", setting.Path, calibration.Digest, setting.Digest)
	}
	return p.WithImportance(calibration)
}

func (s *Source) loadCalibration(path string) (*imatrix.Calibration, error) {
	cache := &s.imatrices
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if calibration := cache.calibrations[path]; calibration != nil {
		return calibration, nil
	}
	file, err := source.OpenLocalFile(path)
	if err != nil {
		return nil, err
	}
	cache.files = append(cache.files, file)
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	parsed, err := imatrix.Parse(path, file, info.Size())
	if err != nil {
		return nil, err
	}
	var calibration *imatrix.Calibration
	if model, describeErr := s.describeGGUF(); describeErr == nil {
		calibration, err = parsed.Assign(model)
	} else {
		calibration, err = parsed.AssignByConvention(s.checkpoint)
	}
	if cache.calibrations == nil {
		cache.calibrations = map[string]*imatrix.Calibration{}
	}
	cache.calibrations[path] = calibration
	return calibration, err
}

// ImatrixDigest identifies the importance matrix that the view uses. It is empty if the view uses none.
func (v *View) ImatrixDigest() string { return v.plan.getImportance().Digest }

// FoldedValues returns the unquantized values of each tensor that a fold changes. A
// module's key is its name and ".weight".
func (v *View) FoldedValues() map[string]checkpoint.Matrix {
	importance, values := v.plan.getImportance(), map[string]checkpoint.Matrix{}
	for _, f := range importance.Folds {
		for _, consumer := range f.Consumers {
			values[consumer.Name+".weight"] = importance.GetMatrix(consumer)
		}
		if f.Producer != nil {
			values[f.Producer.Name+".weight"] = importance.GetMatrix(f.Producer)
		}
		if f.Tensor != nil {
			values[f.Tensor.Name] = importance.FindFoldedTensor(f.Tensor)
		}
	}
	return values
}

// ImatrixReport describes a view's use of an importance matrix.
type ImatrixReport struct {
	Digest string `json:"digest"`
	// FoldedInto has the patterns of the tensors that are divided by column scales.
	FoldedInto []string `json:"folded_into"`
}

func describeImportance(importance *plan.Importance) *ImatrixReport {
	if importance.Digest == "" {
		return nil
	}
	var names []string
	for _, f := range importance.Folds {
		if f.Producer != nil {
			names = append(names, f.Producer.Name+".weight")
		}
		if f.Tensor != nil {
			names = append(names, f.Tensor.Name)
		}
	}
	report := &ImatrixReport{Digest: importance.Digest, FoldedInto: []string{}}
	for _, group := range namerange.NewIndex(names).GroupSubset(func(int) bool { return true }) {
		report.FoldedInto = append(report.FoldedInto, group.Pattern)
	}
	return report
}

func (t *Treatment) addImportanceUse(use plan.ImportanceUse) {
	if t.Reason != "" && use != 0 {
		t.Reason += "; "
	}
	t.Reason += use.String()
}

func (p safetensorsPlan) getImportance() *plan.Importance { return &p.Importance }

func (p ggufPlan) getImportance() *plan.Importance { return &p.Importance }
