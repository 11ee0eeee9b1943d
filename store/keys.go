package store

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"strings"
	"sync"
)

const (
	secretSize = 32
	saltSize   = 16
)

// ErrForged reports sealed data that was altered, or sealed for another purpose or under another secret.
var ErrForged = errors.New("the sealed data does not verify")

// Keys encrypts and digests under one gateway's secret.
type Keys struct {
	secret []byte
	macs   sync.Pool
	// retired are the keys of earlier secrets. They open what they sealed, and seal nothing more.
	retired []*Keys
}

// Succeed makes k the successor of earlier keys. It must be called before k is used.
func (k *Keys) Succeed(retired ...*Keys) { k.retired = retired }

// All returns k, and then the retired keys.
func (k *Keys) All() []*Keys { return append([]*Keys{k}, k.retired...) }

// ParseSecret returns the keys of a secret in base64.
func ParseSecret(encoded string) (*Keys, error) {
	encoded = strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(strings.TrimSpace(encoded))
	secret, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || len(secret) < secretSize {
		return nil, fmt.Errorf("a secret is at least %d random bytes in base64; make one with: openssl rand -base64 %[1]d", secretSize)
	}
	k := &Keys{secret: secret}
	digestKey := k.derive(nil, "digest")
	k.macs.New = func() any { return hmac.New(sha256.New, digestKey) }
	return k, nil
}

// Derive returns a key of 32 bytes for one purpose, which is a constant of the caller's.
func (k *Keys) Derive(purpose string) []byte { return k.derive(nil, "key for "+purpose) }

func (k *Keys) derive(salt []byte, purpose string) []byte {
	key, err := hkdf.Key(sha256.New, k.secret, salt, "mcp_gateway "+purpose, secretSize)
	if err != nil {
		panic(err) // Only a length that SHA-256 cannot give fails.
	}
	return key
}

// Digest returns a keyed digest of data: equal for equal data, and no help in guessing it.
func (k *Keys) Digest(data []byte) string {
	mac := k.macs.Get().(hash.Hash) //nolint:forcetypeassert // The pool holds nothing else.
	defer k.macs.Put(mac)
	mac.Reset()
	mac.Write(data)
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

// cipher derives a key for one message, since callers can make us seal more
// often than random nonces under one key would safely allow.
func (k *Keys) cipher(salt []byte) cipher.AEAD {
	block, err := aes.NewCipher(k.derive(salt, "seal"))
	if err != nil {
		panic(err) // The key size is fixed.
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		panic(err)
	}
	return aead
}

// Seal encrypts data so that it opens only with the same binding.
func (k *Keys) Seal(data, binding []byte) []byte {
	salt := make([]byte, saltSize)
	rand.Read(salt)
	return k.cipher(salt).Seal(salt, nil, data, binding)
}

// Open reverses [Keys.Seal].
func (k *Keys) Open(sealed, binding []byte) ([]byte, error) {
	if len(sealed) < saltSize {
		return nil, ErrForged
	}
	for _, keys := range k.All() {
		if data, err := keys.cipher(sealed[:saltSize]).Open(nil, nil, sealed[saltSize:], binding); err == nil {
			return data, nil
		}
	}
	return nil, ErrForged
}
