# XGBoost and LightGBM are opened at run time; api.h declares what is called.
thalassa_backend(fil backend.c columns.c errors.c file.c lightgbm.c lightgbm_columns.c predict.c
                 rows.c settings.c splits.c xgboost.c xgboost_columns.c)
# Of the core, the linker takes only the JSON reader and the helpers that it needs.
target_link_libraries(thalassa_fil PRIVATE thalassa_core)
target_link_options(thalassa_fil PRIVATE LINKER:--as-needed)
