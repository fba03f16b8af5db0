"""Routes from the calls that a job makes to other tools into its trial."""
