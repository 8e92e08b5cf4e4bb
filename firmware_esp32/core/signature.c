/* The PSA API is the one that Mbed TLS 2.28, 3 and 4 all have. */
#include "core/signature.h"

#include <psa/crypto.h>

#include "core/bundle.h"

bool ef_signed_by(const uint8_t key[EF_KEY_BYTES], const uint8_t *bundle, uint32_t total_bytes) {
    const psa_algorithm_t algorithm = PSA_ALG_ECDSA(PSA_ALG_SHA_256);
    psa_key_attributes_t attributes = psa_key_attributes_init();
    psa_set_key_type(&attributes, PSA_KEY_TYPE_ECC_PUBLIC_KEY(PSA_ECC_FAMILY_SECP_R1));
    psa_set_key_usage_flags(&attributes, PSA_KEY_USAGE_VERIFY_HASH);
    psa_set_key_algorithm(&attributes, algorithm);
    psa_key_id_t id;
    if (psa_crypto_init() != PSA_SUCCESS ||
        psa_import_key(&attributes, key, EF_KEY_BYTES, &id) != PSA_SUCCESS) {
        return false;
    }

    /* In steps, because the one-shot call may copy its whole input to the heap. */
    const uint32_t signed_bytes = total_bytes - EF_SIGNATURE_BYTES, step_bytes = 1024;
    psa_hash_operation_t hashing = psa_hash_operation_init();
    psa_status_t status = psa_hash_setup(&hashing, PSA_ALG_SHA_256);
    for (uint32_t at = 0; at < signed_bytes && status == PSA_SUCCESS; at += step_bytes) {
        const uint32_t left = signed_bytes - at;
        status = psa_hash_update(&hashing, bundle + at, left < step_bytes ? left : step_bytes);
    }
    uint8_t hash[32];
    size_t hash_bytes;
    const bool valid = status == PSA_SUCCESS &&
                       psa_hash_finish(&hashing, hash, sizeof hash, &hash_bytes) == PSA_SUCCESS &&
                       psa_verify_hash(id, algorithm, hash, hash_bytes, bundle + signed_bytes,
                                       EF_SIGNATURE_BYTES) == PSA_SUCCESS;
    psa_hash_abort(&hashing);
    psa_destroy_key(id);
    return valid;
}
