package recipe

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

const maxAdapterCount = 64

// Adapter is a LoRA adapter that a view merges into its source.
type Adapter struct {
	// Location is a path or an hf:// name. It is empty if the recipe has only Digest.
	Location string
	// Digest is what the adapter must hash to. Only the recipe in qfs.json has one.
	Digest string
	// Scale multiplies the adapter's low-rank update.
	Scale float64
}

// Adapters returns the recipe's adapters, in the order in which they are merged.
func (r *Recipe) Adapters() []Adapter { return slices.Clone(r.adapters) }

var scalePattern = regexp.MustCompile(`^(?s)(.*):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)$`)

// parseAdapter parses ADAPTER[:SCALE]. resolve turns ADAPTER into a location.
func parseAdapter(text string, resolve func(string) string) (adapter Adapter, err error) {
	name, scale := text, "1"
	if match := scalePattern.FindStringSubmatch(text); match != nil && !IsDigest(text) {
		// A directory can have a name such as run-12:30.
		if _, err := os.Stat(resolve(text)); err != nil {
			name, scale = match[1], match[2]
		}
	}
	switch adapter.Scale, err = strconv.ParseFloat(scale, 64); {
	case err != nil:
		return adapter, fmt.Errorf("the scale %.80s is out of range; use a number such as 0.5", scale)
	case name == "":
		return adapter, errors.New("the adapter's name is empty; give the path or hf:// name of a PEFT adapter")
	case IsDigest(name):
		adapter.Digest = name
	default:
		adapter.Location = resolve(name)
	}
	return adapter, nil
}

func (p *parser) parseAdapters(node *yaml.Node) (adapters []Adapter) {
	p.forEachItem(node, func(n *yaml.Node) {
		adapter, err := parseAdapter(p.parseString(n), func(name string) string {
			location, _ := resolveReference(name, p.path) // fails only for an empty name
			return location
		})
		adapters = append(adapters, adapter)
		p.recordError(n, errors.Join(err, checkAdapterCount(adapters)))
	})
	return adapters
}

func checkAdapterCount(adapters []Adapter) error {
	if len(adapters) > maxAdapterCount {
		return fmt.Errorf("a view exceeds the limit of %d adapters", maxAdapterCount)
	}
	return nil
}

// applyAdapters locates, in order, the adapters of which a recipe has only the digest, and appends the others.
func (a Adjustments) applyAdapters(recipes []*Recipe) error {
	for _, text := range a.LoRA {
		adapter, err := parseAdapter(text, expandHome)
		for _, r := range recipes {
			index := slices.IndexFunc(r.adapters, func(recorded Adapter) bool { return recorded.Location == "" })
			switch {
			case err != nil:
			case index < 0:
				r.adapters = append(r.adapters, adapter)
				err = checkAdapterCount(r.adapters)
			case adapter.Scale == 1 || adapter.Scale == r.adapters[index].Scale:
				r.adapters[index].Location = adapter.Location
			default:
				err = fmt.Errorf("%s records the scale %g; omit the scale", r.Name, r.adapters[index].Scale)
			}
		}
		if err != nil {
			return fmt.Errorf("--lora %s: %w", text, err)
		}
	}
	return nil
}
