/* What we call of XGBoost's and LightGBM's C interfaces, declared here so that building needs
 * neither. Each list holds X(result, name, parameters). An int result of 0 is success. */
#ifndef THAL_FIL_API_H
#define THAL_FIL_API_H

#include <stdint.h>

/* clang-format off */
#define XGBOOST_FUNCTIONS(X)                                                                       \
    X(const char *, XGBGetLastError, (void))                                                       \
    X(int, XGBRegisterLogCallback, (void (*)(const char *)))                                       \
    X(int, XGBoosterCreate, (void *const *, uint64_t, void **))                                    \
    X(int, XGBoosterFree, (void *))                                                                \
    X(int, XGBoosterSetParam, (void *, const char *, const char *))                                \
    X(int, XGBoosterLoadModelFromBuffer, (void *, const void *, uint64_t))                         \
    X(int, XGBoosterGetNumFeature, (void *, uint64_t *))                                           \
    X(int, XGBoosterGetAttr, (void *, const char *, const char **, int *))                         \
    X(int, XGBoosterGetStrFeatureInfo, (void *, const char *, uint64_t *, const char ***))         \
    X(int, XGBoosterSaveModelToBuffer, (void *, const char *, uint64_t *, const char **))          \
    X(int, XGBoosterSaveJsonConfig, (void *, uint64_t *, const char **))                           \
    X(int, XGBoosterPredictFromDense, (void *, const char *, const char *, void *,                 \
                                       const uint64_t **, uint64_t *, const float **))             \
    X(int, XGBoosterPredictFromDMatrix, (void *, void *, const char *, const uint64_t **,          \
                                         uint64_t *, const float **))                              \
    X(int, XGDMatrixCreateFromMat_omp, (const float *, uint64_t, uint64_t, float, void **, int))   \
    X(int, XGDMatrixFree, (void *))

#define LIGHTGBM_FUNCTIONS(X)                                                                      \
    X(const char *, LGBM_GetLastError, (void))                                                     \
    X(int, LGBM_RegisterLogCallback, (void (*)(const char *)))                                     \
    X(int, LGBM_BoosterLoadModelFromString, (const char *, int *, void **))                        \
    X(int, LGBM_BoosterFree, (void *))                                                             \
    X(int, LGBM_BoosterGetNumFeature, (void *, int *))                                             \
    X(int, LGBM_BoosterGetNumClasses, (void *, int *))                                             \
    X(int, LGBM_BoosterPredictForMat, (void *, const void *, int, int32_t, int32_t, int, int, int, \
                                       int, const char *, int64_t *, double *))

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FIL_MEMBER(result, name, parameters) result (*name) parameters;
/* clang-format on */

typedef struct xgboost_api {
    XGBOOST_FUNCTIONS(FIL_MEMBER)
} xgboost_api;

typedef struct lightgbm_api {
    LIGHTGBM_FUNCTIONS(FIL_MEMBER)
} lightgbm_api;

enum {
    LIGHTGBM_FLOAT32 = 0,
    LIGHTGBM_FLOAT64 = 1,
    LIGHTGBM_PREDICT_NORMAL = 0,
    LIGHTGBM_PREDICT_CONTRIB = 3,
};

#endif
