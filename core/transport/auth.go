package transport

import (
	"bytes"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"spindle/core/settings"
	"spindle/internal/fileio"
)

// minSecretBytes is the size of a SHA-256 digest. RFC 7518 forbids shorter HS256 keys.
const minSecretBytes = 32

// verifier validates a bearer token. A nil verifier accepts every request.
type verifier func(token string) error

func (verify verifier) authorize(r *http.Request) error {
	if verify == nil {
		return nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	token = strings.TrimSpace(token)
	if !strings.EqualFold(scheme, "Bearer") || token == "" {
		return errors.New("missing websocket bearer token")
	}
	return verify(token)
}

func newVerifier(auth settings.Auth) (verifier, error) {
	hasToken, hasSigning := auth.TokenFile+auth.TokenSHA256 != "", auth.SharedSecretFile+auth.Issuer+auth.Audience != ""
	switch {
	case auth.Mode == "" && !hasToken && !hasSigning:
		return nil, nil
	case auth.Mode == "capability-token" && !hasSigning && (auth.TokenFile == "") != (auth.TokenSHA256 == ""):
		return newCapabilityVerifier(auth)
	case auth.Mode == "signed-bearer-token" && !hasToken && auth.SharedSecretFile != "":
		return newJWTVerifier(auth)
	}
	return nil, errors.New("--ws-auth must be capability-token, with one of --ws-token-file and --ws-token-sha256; " +
		"or signed-bearer-token, with --ws-shared-secret-file")
}

func newCapabilityVerifier(auth settings.Auth) (verifier, error) {
	expectedDigest, err := hex.DecodeString(auth.TokenSHA256)
	if auth.TokenFile != "" {
		token, err := readSecret(auth.TokenFile, 1)
		if err != nil {
			return nil, err
		}
		expectedDigest = new(sha256.Sum256(token))[:]
	}
	if err != nil || len(expectedDigest) != sha256.Size {
		return nil, errors.New("--ws-token-sha256 must be 64 hexadecimal digits")
	}
	return newDigestVerifier(expectedDigest), nil
}

// newDigestVerifier accepts the token whose SHA-256 is expectedDigest.
func newDigestVerifier(expectedDigest []byte) verifier {
	return func(token string) error {
		if actual := sha256.Sum256([]byte(token)); subtle.ConstantTimeCompare(actual[:], expectedDigest) != 1 {
			return errors.New("invalid websocket bearer token")
		}
		return nil
	}
}

func newJWTVerifier(auth settings.Auth) (verifier, error) {
	secret, err := readSecret(auth.SharedSecretFile, minSecretBytes)
	if err != nil {
		return nil, err
	}
	options := []jwt.ParserOption{
		jwt.WithValidMethods([]string{"HS256"}),
		jwt.WithExpirationRequired(),
		jwt.WithLeeway(time.Duration(auth.MaxClockSkewSeconds) * time.Second),
		jwt.WithIssuer(auth.Issuer),
	}
	if auth.Audience != "" {
		options = append(options, jwt.WithAudience(auth.Audience))
	}
	parser := jwt.NewParser(options...)
	return func(token string) error {
		_, err := parser.Parse(token, func(*jwt.Token) (any, error) { return secret, nil })
		switch {
		case err == nil:
			return nil
		case errors.Is(err, jwt.ErrTokenExpired):
			return errors.New("expired websocket jwt")
		case errors.Is(err, jwt.ErrTokenNotValidYet):
			return errors.New("websocket jwt is not valid yet")
		case errors.Is(err, jwt.ErrTokenInvalidIssuer):
			return errors.New("websocket jwt issuer mismatch")
		case errors.Is(err, jwt.ErrTokenInvalidAudience):
			return errors.New("websocket jwt audience mismatch")
		}
		return errors.New("invalid websocket jwt")
	}, nil
}

func readSecret(path string, minBytes int) ([]byte, error) {
	secret, err := fileio.ReadText(path)
	if err != nil {
		return nil, err
	}
	secret = bytes.TrimSpace(secret)
	if len(secret) < minBytes {
		return nil, fmt.Errorf("the secret in %s must have at least %d bytes", path, minBytes)
	}
	return secret, nil
}
