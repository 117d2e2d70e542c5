"""Content-addressed blobs in a folder or a bucket, and the disposable cache beside them."""
