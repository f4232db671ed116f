//! Several hosts on PostgreSQL and S3, behind nginx.
