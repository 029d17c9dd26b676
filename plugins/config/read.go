package config

import (
	"context"
	"slices"
	"strings"

	"spindle/plugins/config/layers"
	"spindle/plugins/config/tomldoc"
	"spindle/sdk"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

func (svc *service) resolveConfig(_ context.Context, _ *sdk.Call, scope services.ConfigScope) (protocol.Raw, error) {
	v, err := svc.loadUsableView(scope)
	if err != nil {
		return nil, err
	}
	return v.getResolvedJSON()
}

func (v *view) encodeResolved() (protocol.Raw, error) {
	effective, err := v.getEffectiveJSON()
	if err != nil {
		return nil, err
	}
	config := services.Config{Effective: effective, Features: v.Features, Instructions: v.Instructions, UsesMcp: v.usesMcp()}
	config.Required, err = v.Requirements.Export()
	if err != nil {
		return nil, err
	}
	for _, layer := range v.Layers {
		content, err := protocol.Marshal(layers.WithoutProjects(layer.Table))
		if err != nil {
			return nil, err
		}
		config.Layers = append(config.Layers, services.Layer{
			Kind: layer.Kind, Dir: layer.Dir, Config: content,
			Trusted: layer.DisabledReason == "" && !layer.Enclosing, RestrictOnly: layer.RestrictOnly,
		})
	}
	return protocol.Marshal(config)
}

func (svc *service) readConfig(_ context.Context, _ *sdk.Call, params protocol.ConfigReadParams) (protocol.Raw, error) {
	v, err := svc.loadView(services.ConfigScope{Cwd: protocol.Deref(params.Cwd)})
	if err != nil {
		return nil, wrapReadError(err)
	}
	if params.IncludeLayers {
		return v.getReadWithLayersJSON()
	}
	return v.getReadJSON()
}

func (v *view) encodeRead(includeLayers bool) (_ protocol.Raw, err error) {
	// Origins holds raw JSON so that a layer's metadata is encoded once, not once per leaf.
	var response struct {
		protocol.ConfigReadResponse
		Origins map[string]protocol.Raw `json:"origins"`
	}
	response.Origins = map[string]protocol.Raw{}
	response.Config, err = protocol.Marshal(v.mergeDefaults())
	if err != nil {
		return nil, err
	}
	leafPaths := map[string]bool{} // excludes leaves whose parent a higher layer replaced
	tomldoc.WalkLeaves(v.Table, nil, func(path []string) { leafPaths[strings.Join(path, ".")] = true })
	for _, layer := range slices.Backward(v.Layers) {
		metadata := layer.ComputeMetadata()
		origin := protocol.MustMarshal(metadata)
		tomldoc.WalkLeaves(layer.Table, nil, func(path []string) {
			if key := strings.Join(path, "."); layer.DisabledReason == "" && leafPaths[key] {
				response.Origins[key] = origin
			}
		})
		if includeLayers {
			entry := protocol.ConfigLayer{
				Name: metadata.Name, Version: metadata.Version, DisabledReason: protocol.NullIfZero(layer.DisabledReason),
			}
			entry.Config, err = protocol.Marshal(layer.Table)
			if err != nil {
				return nil, err
			}
			response.Layers = slices.Insert(response.Layers, 0, entry)
		}
	}
	return protocol.Marshal(response)
}

// mergeDefaults returns every known top-level key with its effective value, normalized to the form that clients decode.
func (v *view) mergeDefaults() tomldoc.Table {
	config := tomldoc.Merge(layers.GetDefaults(), v.Table)
	for key := range config {
		if _, known := layers.GetDefaults()[key]; !known {
			delete(config, key)
		}
	}
	if policy := v.Settings.ApprovalPolicy.Value; policy != nil {
		config["approval_policy"] = policy
	}
	if config["sandbox_workspace_write"] != nil {
		config["sandbox_workspace_write"] = v.Settings.WorkspaceWrite
	}
	if tools, ok := config["tools"].(tomldoc.Table); ok {
		if _, hasOptions := tools["web_search"].(tomldoc.Table); !hasOptions {
			tools["web_search"] = nil
		}
	}
	applyDefaults(config["mcp_servers"], tomldoc.Table{"enabled": true})
	applyDefaults(config["model_providers"], tomldoc.Table{"wire_api": "responses", "requires_openai_auth": false})
	return config
}

func applyDefaults(tables any, defaults tomldoc.Table) {
	byName, _ := tables.(tomldoc.Table)
	for name, value := range byName {
		if table, ok := value.(tomldoc.Table); ok {
			byName[name] = tomldoc.Merge(defaults, table)
		}
	}
}

func (svc *service) readRequirements(context.Context, *sdk.Call, protocol.Empty) (protocol.ConfigRequirementsReadResponse, error) {
	requirements, err := layers.LoadRequirements(svc.sources.SystemDir)
	if err != nil {
		return protocol.ConfigRequirementsReadResponse{}, wrapReadError(err)
	}
	return protocol.ConfigRequirementsReadResponse{Requirements: requirements.ToProtocol(), SupportsIndependentSpeedModes: new(true)}, nil
}
