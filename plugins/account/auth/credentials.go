// Package auth stores, obtains and refreshes a user's credentials.
package auth

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"spindle/sdk/protocol"
)

// Credentials is the content of auth.json, which Codex also reads and writes.
type Credentials struct {
	Mode        protocol.AuthMode `json:"auth_mode,omitzero"`
	APIKey      *string           `json:"OPENAI_API_KEY"`
	Tokens      *Tokens           `json:"tokens,omitzero"`
	LastRefresh string            `json:"last_refresh,omitzero"`

	Other map[string]protocol.Raw `json:",embed"` // unknown members, preserved by a refresh
}

// Tokens are the result of a sign-in.
type Tokens struct {
	ID        string  `json:"id_token"`
	Access    string  `json:"access_token"`
	Refresh   string  `json:"refresh_token"`
	AccountID *string `json:"account_id"`

	// Plan is the plan that a client supplied with its own tokens. Such tokens are never written to auth.json.
	Plan string `json:"plan,omitzero"`

	Other map[string]protocol.Raw `json:",embed"`
}

// Secret returns the API key or access token. It returns "" for nil credentials.
func (c *Credentials) Secret() string {
	switch {
	case c == nil:
		return ""
	case c.Mode == protocol.AuthModeApikey:
		return protocol.Deref(c.APIKey)
	case c.Tokens != nil:
		return c.Tokens.Access
	}
	return ""
}

// Fingerprint identifies a secret without revealing it. It is never empty.
func Fingerprint(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:12])
}

// Identity is the user information in an ID token.
type Identity struct {
	Email, UserID, AccountID, Issuer string
	Plan                             protocol.PlanType
}

type claims struct {
	jwt.RegisteredClaims
	Email   string `json:"email"`
	Profile struct {
		Email string `json:"email"`
	} `json:"https://api.openai.com/profile"`
	Account struct {
		Plan   string `json:"chatgpt_plan_type"`
		ID     string `json:"chatgpt_account_id"`
		UserID string `json:"chatgpt_user_id"`
	} `json:"https://api.openai.com/auth"`
}

// ErrNotJWT is the error for a token whose claims cannot be read.
var ErrNotJWT = errors.New("invalid ID token format")

// readClaims verifies neither header nor signature. The provider verifies them, and Spindle only displays the claims.
func readClaims(token string) (tokenClaims claims, _ error) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return tokenClaims, ErrNotJWT
	}
	payload, err := jwt.NewParser().DecodeSegment(parts[1])
	if err == nil {
		err = protocol.Unmarshal(payload, &tokenClaims)
	}
	if err != nil {
		return tokenClaims, ErrNotJWT
	}
	return tokenClaims, nil
}

// Identity decodes the ID token. With an error, it still returns the values from the other fields of t.
func (t *Tokens) Identity() (Identity, error) {
	tokenClaims, err := readClaims(t.ID)
	identity := Identity{
		Email: cmp.Or(tokenClaims.Email, tokenClaims.Profile.Email), UserID: tokenClaims.Account.UserID, Issuer: tokenClaims.Issuer,
		AccountID: cmp.Or(protocol.Deref(t.AccountID), tokenClaims.Account.ID),
	}
	plan, _ := protocol.Marshal(cmp.Or(t.Plan, tokenClaims.Account.Plan)) // a string always encodes
	if err := protocol.Decode(plan, &identity.Plan); err != nil {
		identity.Plan = protocol.PlanTypeUnknown
	}
	return identity, err
}

// ExpiresWithin reports whether the access token's exp claim is less than span in the future.
func (t *Tokens) ExpiresWithin(span time.Duration) bool {
	tokenClaims, err := readClaims(t.Access)
	return err == nil && tokenClaims.ExpiresAt != nil && time.Until(tokenClaims.ExpiresAt.Time) < span
}
