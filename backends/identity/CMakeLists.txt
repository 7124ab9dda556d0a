thalassa_backend(identity identity.c)
