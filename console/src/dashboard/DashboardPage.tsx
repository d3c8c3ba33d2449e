export const DashboardPage = ({ name }: { name: string }) => <h1>{name}</h1>;
