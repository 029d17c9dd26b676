package layers

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"spindle/plugins/config/tomldoc"
	"spindle/sdk/protocol"
	"spindle/sdk/services"
)

// Requirements holds the administrator's limits from requirements.toml. A nil list allows every value.
type Requirements struct {
	File string `json:"-"` // the file that sets the requirements, or "" if there are none

	ApprovalPolicies   []ApprovalPolicy                  `json:"allowed_approval_policies"`
	ApprovalsReviewers []protocol.ApprovalsReviewer      `json:"allowed_approvals_reviewers"`
	SandboxModes       []string                          `json:"allowed_sandbox_modes"`
	PermissionProfiles map[string]bool                   `json:"allowed_permission_profiles"`
	WebSearchModes     []protocol.WebSearchMode          `json:"allowed_web_search_modes"`
	Providers          []string                          `json:"allowed_model_providers"`
	LoginMethods       []protocol.ForcedLoginMethod      `json:"allowed_login_methods"`
	ManagedHooksOnly   *bool                             `json:"allow_managed_hooks_only"`
	Instructions       *string                           `json:"additional_developer_instructions"`
	Workspaces         []string                          `json:"allowed_chatgpt_workspaces"`
	McpServers         map[string]services.AllowedServer `json:"mcp_servers"`
	Hooks              map[string]protocol.Raw           `json:"hooks"`

	// These override the setting of the same name.
	DefaultPermissions *string                               `json:"default_permissions"`
	ModelProvider      *string                               `json:"model_provider"`
	ModelProviders     map[string]protocol.Raw               `json:"model_providers"`
	ChatgptBaseURL     *string                               `json:"chatgpt_base_url"`
	ModelCatalogJSON   *string                               `json:"model_catalog_json"`
	AllowLoginShell    *bool                                 `json:"allow_login_shell"`
	CredentialsStore   *protocol.CliAuthCredentialsStoreMode `json:"cli_auth_credentials_store"`
	Feedback           *protocol.FeedbackRequirements        `json:"feedback"`
	Features           map[string]bool                       `json:"features"`

	// These limit features that Spindle lacks, and are forwarded for clients to enforce.
	AllowAppshots      *bool `json:"allow_appshots"`
	AllowBrowser       *bool `json:"allow_browser_and_computer_use"`
	AllowRemoteControl *bool `json:"allow_remote_control"`
	CheckForUpdate     *bool `json:"check_for_update_on_startup"`

	// These are ignored: Spindle does not run on Windows, call apps or review approvals with a model.
	Windows      protocol.Raw `json:"windows"`
	Apps         protocol.Raw `json:"apps"`
	ReviewPolicy protocol.Raw `json:"guardian_policy_config"`

	Other map[string]protocol.Raw `json:",embed"`

	table       tomldoc.Table
	hooksSource string
}

// LoadRequirements reads only the requirements, so that it succeeds even if config.toml is invalid.
func LoadRequirements(systemDir string) (*Requirements, error) {
	s := &Stack{}
	return &s.Requirements, s.loadRequirements(systemDir)
}

func (s *Stack) loadRequirements(systemDir string) error {
	if err := s.loadRequirementsFile(filepath.Join(systemDir, "requirements.toml")); err != nil {
		return err
	}
	return s.requireManagedValues(filepath.Join(systemDir, managedFileName))
}

// requireManagedValues turns the approval policy and sandbox mode of managed_config.toml into requirements, as Codex does. A
// request could otherwise override them.
func (s *Stack) requireManagedValues(file string) error {
	requirements, layer := &s.Requirements, &Layer{}
	loadErr := layer.load(&s.cache, file)
	if loadErr != nil || len(layer.Table) == 0 {
		return loadErr
	}
	managed, err := layer.DecodeSettings()
	hasAddedLimit := false
	if managed.ApprovalPolicy.Value != nil && requirements.ApprovalPolicies == nil {
		requirements.ApprovalPolicies, hasAddedLimit = []ApprovalPolicy{managed.ApprovalPolicy}, true
	}
	if managed.SandboxMode != nil && requirements.SandboxModes == nil {
		requirements.SandboxModes = slices.Compact([]string{string(protocol.SandboxModeReadOnly), string(*managed.SandboxMode)})
		hasAddedLimit = true
	}
	if hasAddedLimit && requirements.File != "" {
		requirements.File += " or " + file
	} else if hasAddedLimit {
		requirements.File = file
	}
	return err
}

func (s *Stack) loadRequirementsFile(file string) error {
	requirements, layer := &s.Requirements, &Layer{}
	loadErr := layer.load(&s.cache, file)
	if loadErr != nil || len(layer.Table) == 0 {
		return loadErr
	}
	if alias := layer.Table["feature_requirements"]; alias != nil {
		tomldoc.MergeInto(layer.Table, tomldoc.Table{"features": alias})
		delete(layer.Table, "feature_requirements")
	}
	if err := layer.decode(requirements); err != nil {
		return err
	}
	requirements.File, requirements.table = file, layer.Table
	requirements.hooksSource = cmp.Or(protocol.Text(requirements.Hooks["managed_dir"]), file)
	delete(requirements.Hooks, "managed_dir")
	delete(requirements.Hooks, "windows_managed_dir")
	for _, key := range tomldoc.Keys(layer.Table) {
		if list, isList := layer.Table[key].([]any); isList && len(list) == 0 && key != "allowed_web_search_modes" {
			return layer.newError([]string{key}, "`%s` must not be empty", key)
		}
	}
	if keys := slices.Sorted(maps.Keys(requirements.Other)); len(keys) > 0 {
		s.BlockingErr = layer.newError(keys[:1], "Spindle cannot enforce the requirement `%s`, so it runs nothing while that is set",
			keys[0])
	}
	return nil
}

// applyFixedValues writes the required values into the merged table, so that every plugin uses them.
func (r *Requirements) applyFixedValues(table tomldoc.Table) {
	for _, key := range []string{
		"model_provider", "chatgpt_base_url", "model_catalog_json", "allow_login_shell", "cli_auth_credentials_store", "feedback",
		"features",
	} {
		if fixed := r.table[key]; fixed != nil {
			tomldoc.MergeInto(table, tomldoc.Table{key: fixed})
		}
	}
	for id := range r.ModelProviders { // replaced, not merged, so that a user cannot add a header or a key
		path := []string{"model_providers", id}
		_ = tomldoc.Set(table, path, tomldoc.Get(r.table, path...)) // validation has made the parent a table
	}
	if r.Workspaces != nil {
		table["forced_chatgpt_workspace_id"] = r.table["allowed_chatgpt_workspaces"]
	}
	if len(r.LoginMethods) == 1 {
		table["forced_login_method"] = string(r.LoginMethods[0])
	}
	mode, _ := table["web_search"].(string)
	if r.WebSearchModes != nil && mode != "disabled" && !slices.Contains(r.WebSearchModes, protocol.WebSearchMode(mode)) {
		table["web_search"] = "disabled"
		if slices.Contains(r.WebSearchModes, protocol.WebSearchModeCached) {
			table["web_search"] = "cached"
		}
	}
}

// Export returns the requirements that other plugins enforce.
func (r *Requirements) Export() (required services.Required, err error) {
	required = services.Required{
		ManagedHooksOnly: protocol.Deref(r.ManagedHooksOnly), McpServers: r.McpServers, Providers: r.GetProviderLimits(),
	}
	if len(r.Hooks) > 0 {
		required.HooksSource = r.hooksSource
		required.Hooks, err = protocol.Marshal(r.Hooks)
	}
	return required, err
}

// GetProviderLimits returns the limits on model providers.
func (r *Requirements) GetProviderLimits() services.RequiredProviders {
	return services.RequiredProviders{Default: r.ModelProvider, Allowed: r.Providers, Fixed: slices.Sorted(maps.Keys(r.ModelProviders))}
}

// ExternalSandbox is a sandbox mode that is valid only in allowed_sandbox_modes.
const ExternalSandbox = "external-sandbox"

// ListApprovalPolicies returns the approval policies that are allowed, or nil for all.
func (r *Requirements) ListApprovalPolicies() (policies []protocol.AskForApproval) {
	for _, policy := range r.ApprovalPolicies {
		policies = append(policies, policy.Value)
	}
	return policies
}

// listOfferedReviewers returns only "user", unless the requirements exclude it. Spindle has no automatic reviewer, and clients
// offer one, even as their default, unless the requirements forbid it.
func (r *Requirements) listOfferedReviewers() []protocol.ApprovalsReviewer {
	if r.ApprovalsReviewers != nil && !slices.Contains(r.ApprovalsReviewers, protocol.ApprovalsReviewerUser) {
		return r.ApprovalsReviewers
	}
	return []protocol.ApprovalsReviewer{protocol.ApprovalsReviewerUser}
}

// ToProtocol returns the requirements in the form that configRequirements/read returns.
func (r *Requirements) ToProtocol() *protocol.ConfigRequirements {
	var modes []protocol.SandboxMode
	for _, mode := range []protocol.SandboxMode{
		protocol.SandboxModeReadOnly, protocol.SandboxModeWorkspaceWrite, protocol.SandboxModeDangerFullAccess,
	} {
		if slices.Contains(r.SandboxModes, string(mode)) {
			modes = append(modes, mode)
		}
	}
	searchModes := r.WebSearchModes
	if searchModes != nil && !slices.Contains(searchModes, protocol.WebSearchModeDisabled) {
		searchModes = append(slices.Clip(searchModes), protocol.WebSearchModeDisabled)
	}
	return &protocol.ConfigRequirements{
		AllowLocal: true, AllowedApprovalPolicies: r.ListApprovalPolicies(), AllowedApprovalsReviewers: r.listOfferedReviewers(),
		AllowedSandboxModes: modes, AllowedPermissionProfiles: r.PermissionProfiles, AllowedWebSearchModes: searchModes,
		AllowedModelProviders: r.Providers, AllowedLoginMethods: r.LoginMethods, AllowManagedHooksOnly: r.ManagedHooksOnly,
		AdditionalDeveloperInstructions: r.Instructions, DefaultPermissions: r.DefaultPermissions, ModelProvider: r.ModelProvider,
		ModelProviders: r.ModelProviders, ChatgptBaseURL: r.ChatgptBaseURL, ModelCatalogJSON: r.ModelCatalogJSON,
		AllowLoginShell: r.AllowLoginShell, CliAuthCredentialsStore: r.CredentialsStore, Feedback: r.Feedback,
		FeatureRequirements: r.Features,
		AllowAppshots:       r.AllowAppshots, AllowBrowserAndComputerUse: r.AllowBrowser, AllowRemoteControl: r.AllowRemoteControl,
		CheckForUpdateOnStartup: r.CheckForUpdate,
	}
}
