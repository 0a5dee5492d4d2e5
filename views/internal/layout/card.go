package layout

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/internal/modelcard"
	"qfs/tensorcodec"
	"qfs/views/recipe"
)

// addModelCard adds the source's card, updated if the view changes a shard.
func (s *safetensorsContainer) addModelCard(file *checkpoint.File) {
	if s.RewrittenShardCount == 0 {
		s.addUnchangedFile(file)
		return
	}
	_, card, err := s.plan.Checkpoint().ReadSideFile(filenames.ModelCard, modelcard.MaxBytes)
	if err == nil {
		card, err = modelcard.Update(card, s.describeConversion())
	}
	if err != nil {
		s.Notes = append(s.Notes, fmt.Sprintf("%s is unchanged, so it describes the original: %v", file.Name, err))
		s.addUnchangedFile(file)
		return
	}
	s.addFile(file.Name, int64(len(card)), nil, func() io.ReaderAt { return bytes.NewReader(card) })
	s.Files[len(s.Files)-1].SourceFile = file
}

func (s *safetensorsContainer) describeConversion() modelcard.Conversion {
	c := s.plan.Checkpoint()
	conversion := modelcard.Conversion{Repository: c.Repository, Commit: c.Commit, Summary: "The converted weights are BF16."}
	var schemes []string
	for _, target := range s.plan.ListTargets() {
		schemes = append(schemes, "`"+target.String()+"`")
	}
	if schemes != nil {
		conversion.Relation, conversion.Summary = "quantized", "It is quantized to "+strings.Join(schemes, " and ")+"."
	} else if len(c.Adapters) > 0 && c.DType != tensorcodec.BF16 && !s.plan.CastsModel() {
		conversion.Summary = "" // Merged weights keep the source's dtype.
	}
	location := "SOURCE"
	if c.Repository != "" {
		location = "hf://" + c.Repository + "@" + c.Commit
	}
	preparation, view := "", recipe.FindEquivalentBuiltin(s.plan.Recipe())
	if view == "" || len(c.Adapters) > 0 {
		filter := ".recipe"
		if s.plan.Reference() != nil { // qfs.json has only its digest.
			filter = `'.recipe | .like = "REFERENCE"'`
		}
		preparation, view = "jq "+filter+" "+filenames.Provenance+" > recipe.json\n", "recipe.json"
	}
	conversion.Command = fmt.Sprintf("%sqfs export %s OUTDIR --view %s", preparation, location, view)
	if importance := &s.plan.Importance; importance.Digest != "" {
		conversion.Command += " --imatrix FILE"
		conversion.Summary += " It is calibrated with the importance matrix `" + importance.Digest + "`."
		if importance.Folds != nil {
			conversion.Summary += " Column scales are folded into other tensors, so adapters for the original do not apply."
		}
	}
	if len(c.Adapters) > 0 {
		conversion.Relation, conversion.Summary = "finetune", strings.TrimSpace("It has LoRA adapters merged in. "+conversion.Summary)
		conversion.Command += strings.Repeat(" --lora ADAPTER", len(c.Adapters))
	}
	return conversion
}
