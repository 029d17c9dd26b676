package model

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"spindle/plugins/turn/model/schema"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Target has every property of the provider and model that the encoding of an item depends on.
type Target struct {
	Rules
	Origin       string // the value of history.Item.Origin for the items that this provider produces
	Model        string
	HasWebSearch bool
}

// PreparedRequest is a request whose items and tools are encoded, and ready for [Codec.EncodeBody].
type PreparedRequest struct {
	Request   // Tools has only the tools that are declared, in the order of their declarations
	Target    Target
	Profile   Profile
	ModelInfo services.ModelInfo
	Items     []EncodedItem // each sequence of model items is followed by the outputs of its calls

	warnings []string // for the user
	headers  map[string]string

	codec            Codec
	toolDeclarations []byte // comma-separated JSON values
}

func prepareRequest(codec Codec, request *Request, access services.Access) (*PreparedRequest, error) {
	profile, err := SelectProfile(access, request.Model)
	if err != nil {
		return nil, err
	}
	profile.Rules = profile.Merge(request.Rules)
	target := Target{
		Rules: profile.Rules, Origin: string(access.Provider.WireAPI) + "/" + access.Provider.ID,
		Model: request.Model, HasWebSearch: access.Model.WebSearch,
	}
	prepared := &PreparedRequest{Request: *request, Target: target, Profile: profile, ModelInfo: access.Model, codec: codec}
	prepared.limitTools()
	prepared.Items = pairCallsWithOutputs(codec, target, request.Cache.encodeItems(codec, target, request.Input))
	if slices.ContainsFunc(prepared.Items, func(item EncodedItem) bool { return item.isSummaryPlaceholder }) {
		prepared.AddWarning(unreadableSummaryWarning)
	}
	format := toolFormat{access.Provider.WireAPI, target.ToolSchema}
	prepared.toolDeclarations, err = request.Cache.encodeTools(codec, format, prepared.Tools)
	return prepared, err
}

const unreadableSummaryWarning = "The earlier part of this thread was compacted into an encrypted summary " +
	"that this provider cannot read. The model does not know what was done there."

// AddWarning adds a message that is shown to the user before the request is sent.
func (r *PreparedRequest) AddWarning(message string) { r.warnings = append(r.warnings, message) }

// AddHeader adds value to a header of the request. name must be in canonical form.
func (r *PreparedRequest) AddHeader(name, value string) {
	if r.headers == nil {
		r.headers = map[string]string{}
	}
	r.headers[name] = value
}

// mergeHeaders returns provider with the added headers. A value is appended to the configured one, as in a list.
func (r *PreparedRequest) mergeHeaders(provider services.Provider) services.Provider {
	if len(r.headers) == 0 {
		return provider
	}
	merged := map[string]string{}
	maps.Copy(merged, provider.Headers)
	for name, value := range r.headers {
		merged[name] = strings.TrimPrefix(merged[name]+","+value, ",")
	}
	provider.Headers = merged
	return provider
}

// IsWebSearchEnabled reports whether the request enables web search and the model supports it.
func (r *PreparedRequest) IsWebSearchEnabled() bool {
	return r.ModelInfo.WebSearch && r.WebSearch != "" && r.WebSearch != protocol.WebSearchModeDisabled
}

// AcceptsReasoning is false for a known model without reasoning, unless the server ignores the reasoning parameters.
func (r *PreparedRequest) AcceptsReasoning() bool {
	return r.ModelInfo.Reasoning || !r.ModelInfo.Known || !r.Target.StrictReasoning
}

// EffectiveEffort returns the requested or default reasoning effort, or "" if the model accepts none.
func (r *PreparedRequest) EffectiveEffort() string {
	if !r.AcceptsReasoning() {
		return ""
	}
	return cmp.Or(r.Effort, r.ModelInfo.DefaultEffort)
}

// EffectiveVerbosity returns the requested verbosity, or "" if the model accepts none.
func (r *PreparedRequest) EffectiveVerbosity() string {
	if !r.ModelInfo.Verbosity {
		return ""
	}
	return r.Verbosity
}

// ConvertOutputSchema returns the output schema in the provider's dialect, or nil if the request has none.
func (r *PreparedRequest) ConvertOutputSchema() protocol.Raw {
	if protocol.IsNull(r.OutputSchema) {
		return nil
	}
	return schema.ConvertOutput(r.OutputSchema, r.Target.OutputSchema)
}

// StartBody returns an unterminated JSON object with the members of settings, which must
// have at least one, and the "tools" array. The buffer has the capacity for r.Items.
// searchTool is the declaration of the provider's web search tool, or nil.
func (r *PreparedRequest) StartBody(settings any, searchTool protocol.Raw) ([]byte, error) {
	object, err := protocol.Marshal(settings)
	if err != nil {
		return nil, err
	}
	const framingBytes = 64 // an estimate of the JSON that surrounds one item
	capacity := len(object) + len(r.toolDeclarations) + len(searchTool) + len(r.Instructions)*9/8 + 4*framingBytes
	for i := range r.Items {
		capacity += len(r.Items[i].JSON) + len(r.Items[i].Images) + framingBytes
	}
	body := append(make([]byte, 0, capacity), object[:len(object)-1]...)
	if len(r.toolDeclarations)+len(searchTool) > 0 {
		body = append(body, `,"tools":[`...)
		body = AppendElements(body, r.toolDeclarations)
		body = AppendElements(body, searchTool)
		body = append(body, ']')
	}
	return body, nil
}
