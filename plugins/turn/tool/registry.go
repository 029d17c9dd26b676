package tool

import (
	"errors"
	"fmt"
	"slices"

	"spindle/plugins/turn/model"
	"spindle/plugins/turn/turnconfig"
	"spindle/sdk"
)

// Registry is the set of tools of one model request.
type Registry struct {
	snapshot         *turnconfig.Snapshot
	environmentCount int
	declarations     []model.Tool
	deferred         []model.Tool
	tools            map[string]Tool // by qualified name
}

// NewRegistry returns an empty registry for a request that is made with snapshot.
func NewRegistry(snapshot *turnconfig.Snapshot) *Registry {
	return &Registry{snapshot: snapshot, environmentCount: len(snapshot.Environments()), tools: map[string]Tool{}}
}

// AddTools adds those of tools that are enabled. If two have the same name, the first takes precedence.
func (r *Registry) AddTools(tools ...Tool) { r.addTools(tools, false) }

func (r *Registry) addTools(tools []Tool, isDeferred bool) {
	for _, added := range tools {
		spec := added.spec
		name := sdk.QualifyToolName(spec.Namespace, spec.Name)
		if _, exists := r.tools[name]; exists || !r.isEnabled(spec) {
			continue
		}
		r.tools[name] = added
		declaration := spec.Tool
		if spec.UsesEnvironment && r.environmentCount > 1 {
			declaration.Parameters = spec.multiEnvironmentParameters
		}
		if isDeferred || spec.IsDeferred {
			r.deferred = append(r.deferred, declaration)
		} else {
			r.declarations = append(r.declarations, declaration)
		}
	}
}

func (r *Registry) isEnabled(spec *Spec) bool {
	if spec.UsesEnvironment && r.environmentCount == 0 {
		return false
	}
	return spec.IsEnabled == nil || spec.IsEnabled(r.snapshot)
}

// Declarations returns the tools to declare to the model, in the order in which they were added.
func (r *Registry) Declarations() []model.Tool { return r.declarations }

// Deferred returns the tools that the model finds with tool_search.
func (r *Registry) Deferred() []model.Tool { return r.deferred }

func (r *Registry) newUnknownToolError(name string) error {
	message := fmt.Sprintf("unsupported call: %s. Call one of these tools: %s", name, formatToolNames(r.declarations))
	if len(r.deferred) > 0 {
		message += ". tool_search has: " + formatToolNames(r.deferred)
	}
	return errors.New(message)
}

// findTool also accepts the namespaces in which models have been trained to call the built-in tools.
func (r *Registry) findTool(namespace, name string) (found Tool, ok bool) {
	found, ok = r.tools[sdk.QualifyToolName(namespace, name)]
	if !ok && slices.Contains([]string{"functions", "goals", "message_user", "multi_agent_v1"}, namespace) {
		found, ok = r.tools[name]
	}
	return found, ok
}
