"""Words and figures for assessments, stability selection and intervals."""
