# XGBoost and LightGBM are opened at run time; api.h declares what is called.
thalassa_backend(fil backend.c file.c lightgbm.c predict.c settings.c xgboost.c)
target_link_libraries(thalassa_fil PRIVATE thalassa_os m)
